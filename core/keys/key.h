#pragma once

#include <cstdint>
#include <utility>

namespace kvdepot {

// The first 128 bits of a SHA-256 digest.
struct Key {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const Key&) const = default;
  Key operator^(const Key& other) const {
    return {.high = high ^ other.high, .low = low ^ other.low};
  }

  template <typename State>
  friend State AbslHashValue(State state, const Key& key) {
    return State::combine(std::move(state), key.high, key.low);
  }
};

}  // namespace kvdepot
