#pragma once

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "core/policy/sampler.h"

namespace kvdepot {

// Estimates what a cache with no limit would miss: the chunks that no store has brought yet. It
// samples ever fewer keys as they grow in number, so its own size is bounded.
//
// Not thread-safe.
class FirstMisses {
 public:
  void Ask(std::span<const Sample> prompt) {
    tokens_ += sampler_.Shortfall(prompt);
    for (const Sample& sample : prompt) {
      if (!sampler_.Takes(sample.key) || stored_.contains(sample.key)) continue;
      tokens_ += int64_t{sample.tokens} << sampler_.shift;
    }
  }

  void Store(std::span<const Sample> prompt) {
    for (const Sample& sample : prompt) {
      if (sampler_.Takes(sample.key)) stored_.insert(sample.key);
      while (stored_.size() > kMostKeys) {
        ++sampler_.shift;
        absl::erase_if(stored_, [&](uint64_t key) { return !sampler_.Takes(key); });
      }
    }
  }

  // Since the start.
  int64_t tokens() const { return tokens_; }

 private:
  // Enough for an error of about 1.5%, and fits a table of 8,191.
  static constexpr size_t kMostKeys = 6000;

  Sampler sampler_;
  absl::flat_hash_set<uint64_t> stored_;
  int64_t tokens_ = 0;
};

}  // namespace kvdepot
