#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace kvdepot {

// Requests in order, each as the whole blocks of its prompt. Blocks are numbered from 0, and two
// have the same number only if all before them do too.
class Trace {
 public:
  // The tokens in a block of a trace file.
  static constexpr uint32_t kBlockTokens = 512;
  // In all requests together.
  static constexpr uint64_t kMostBlocks = 1U << 30U;

  void Add(std::span<const uint64_t> ids) {
    uint32_t parent = UINT32_MAX;
    for (const uint64_t id : ids) {
      parent = numbers_.try_emplace({parent, id}, numbers_.size()).first->second;
      blocks_.push_back(parent);
    }
    starts_.push_back(blocks_.size());
  }

  size_t requests() const { return starts_.size() - 1; }
  std::span<const uint32_t> request(size_t index) const {
    return std::span(blocks_).subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }
  uint64_t blocks() const { return blocks_.size(); }
  uint64_t distinct_blocks() const { return numbers_.size(); }

 private:
  // By parent and id.
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, uint32_t> numbers_;
  std::vector<uint32_t> blocks_;
  std::vector<size_t> starts_ = {0};
};

}  // namespace kvdepot
