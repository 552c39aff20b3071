// The longest length at which a model with windows and recurrent states can carry on.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/keys/key_space.h"

namespace kvdepot {

// What the cache holds of one prompt, by the number of a family.
struct Holdings {
  // The token at which its longest chunk number `chunk` ends. With none, where that would begin.
  absl::FunctionRef<uint32_t(uint32_t family, uint32_t chunk)> reach;
  absl::FunctionRef<bool(uint32_t family, uint32_t end)> has_snapshot;
};

// The most tokens, up to `most`, before which every family that needs less than the whole prefix
// has what it needs. Unlike a prefix, a shorter one may be missing where a longer one is held.
uint32_t LongestHit(const KeySpace& space, uint32_t most, const Holdings& holdings);

}  // namespace kvdepot
