#pragma once

#include <cstdint>

#include "core/policy/outlook.h"

namespace kvdepot {

// What one tier's chunks have in common. A chunk is in one of three states:
//
//   listed, no pins    lookups find it, and it may be evicted
//   listed, pinned     lookups find it, and it stays
//   unlisted, pinned   still being stored, or dropped while in use; it goes with its last pin
template <typename Chunk>
struct Listing {
  uint32_t pins = 0;
  // May change only while it is pinned.
  Outlook outlook = {};
  bool listed : 1 = false;
  // See Ranking.
  uint64_t run : 63 = 0;
  Chunk* older = nullptr;
  Chunk* newer = nullptr;
};

// The chunks that may be evicted, in the order of their last use. A pinned chunk is not among
// them, so finding a victim never means searching.
template <typename Chunk>
class Lru {
 public:
  // `chunk` has just lost its last pin.
  void Add(Chunk& chunk) {
    chunk.listing.older = newest_;
    chunk.listing.newer = nullptr;
    (newest_ != nullptr ? newest_->listing.newer : oldest_) = &chunk;
    newest_ = &chunk;
    pages_ += chunk.pages();
  }

  void Remove(Chunk& chunk) {
    Chunk* const older = chunk.listing.older;
    Chunk* const newer = chunk.listing.newer;
    (older != nullptr ? older->listing.newer : oldest_) = newer;
    (newer != nullptr ? newer->listing.older : newest_) = older;
    pages_ -= chunk.pages();
  }

  // Both are null if there is none.
  Chunk* oldest() const { return oldest_; }
  Chunk* newest() const { return newest_; }

  // Visits them from the oldest on.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Chunk* chunk = oldest_; chunk != nullptr; chunk = chunk->listing.newer) visit(*chunk);
  }

  // Visits them from the last used back, for as long as `visit` returns true.
  template <typename Visit>
  void ForEachLatest(Visit visit) const {
    for (Chunk* chunk = newest_; chunk != nullptr && visit(*chunk);) chunk = chunk->listing.older;
  }

  // What evicting them all would free.
  uint64_t pages() const { return pages_; }

 private:
  Chunk* oldest_ = nullptr;
  Chunk* newest_ = nullptr;
  uint64_t pages_ = 0;
};

}  // namespace kvdepot
