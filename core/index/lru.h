#pragma once

#include <cstdint>

#include "core/index/chunk.h"

namespace kvdepot {

// The chunks that may be evicted, in the order of their last use. A pinned chunk is not among
// them, so finding a victim never means searching.
class Lru {
 public:
  // `chunk` has just lost its last pin.
  void Add(Chunk& chunk) {
    chunk.older = newest_;
    chunk.newer = nullptr;
    (newest_ != nullptr ? newest_->newer : oldest_) = &chunk;
    newest_ = &chunk;
    pages_ += chunk.pages();
  }

  void Remove(Chunk& chunk) {
    (chunk.older != nullptr ? chunk.older->newer : oldest_) = chunk.newer;
    (chunk.newer != nullptr ? chunk.newer->older : newest_) = chunk.older;
    pages_ -= chunk.pages();
  }

  // Null if there is none.
  Chunk* victim() const { return oldest_; }

  // What evicting them all would free.
  uint64_t pages() const { return pages_; }

 private:
  Chunk* oldest_ = nullptr;
  Chunk* newest_ = nullptr;
  uint64_t pages_ = 0;
};

}  // namespace kvdepot
