#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace kvdepot::client {

// Counts the references to each of a fixed number of blocks. Every call takes constant time.
class BlockAllocator {
 public:
  explicit BlockAllocator(uint32_t blocks) : references_(blocks), free_(blocks) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  uint32_t free_blocks() const { return static_cast<uint32_t>(free_.size()); }
  bool IsShared(uint32_t block) const { return references_[block] > 1; }

  // The block that was freed last, with one reference. There must be a free one.
  uint32_t Take() {
    const uint32_t block = free_.back();
    free_.pop_back();
    references_[block] = 1;
    return block;
  }

  void Share(uint32_t block) { ++references_[block]; }

  void Release(uint32_t block) {
    if (--references_[block] == 0) free_.push_back(block);
  }

 private:
  // A block is in `free_`, once, exactly when it has no references.
  std::vector<uint32_t> references_;
  std::vector<uint32_t> free_;
};

}  // namespace kvdepot::client
