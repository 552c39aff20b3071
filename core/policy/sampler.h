#pragma once

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "core/policy/miniature.h"

namespace kvdepot {

// Takes one key in 2^shift, and always the same ones. Those that a greater shift takes are among
// them.
struct Sampler {
  // The history tells keys apart by their low bits, so these are the high ones.
  bool Takes(uint64_t key) const { return key <= UINT64_MAX >> shift; }

  absl::InlinedVector<Sample, 16> From(std::span<const Sample> prompt) const {
    absl::InlinedVector<Sample, 16> taken;
    for (const Sample& sample : prompt) {
      if (Takes(sample.key)) taken.push_back(sample);
    }
    return taken;
  }

  // The tokens of new chunks, less what the sample makes of them. They miss at any size and are
  // known exactly, so adding this to sampled misses takes their share of the noise out.
  int64_t Shortfall(std::span<const Sample> prompt) const {
    int64_t tokens = 0;
    for (const Sample& sample : prompt) {
      if (sample.outlook.kind.group().level(Group::kUses) > 0) continue;
      tokens += sample.tokens - (Takes(sample.key) ? int64_t{sample.tokens} << shift : 0);
    }
    return tokens;
  }

  uint32_t shift = 0;
};

}  // namespace kvdepot
