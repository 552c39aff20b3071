// Ages are counted in requests, and divided into bands that widen with age.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace kvdepot {

// The logical clock. It wraps, so only differences mean anything.
using Tick = uint32_t;

// Each doubling of age has 2^kBandBits bands.
inline constexpr uint32_t kBandBits = 1;
inline constexpr uint32_t kBandsPerDoubling = 1U << kBandBits;
inline constexpr uint32_t kBands = 24 * kBandsPerDoubling;

// The first age in `band`.
constexpr Tick BandStart(uint32_t band) {
  return ((kBandsPerDoubling + (band % kBandsPerDoubling)) << (band / kBandsPerDoubling)) -
         kBandsPerDoubling;
}

constexpr Tick BandWidth(uint32_t band) { return BandStart(band + 1) - BandStart(band); }

struct Age {
  // The last band starts at the greatest age that is told apart.
  explicit Age(Tick ticks) {
    // The exponent of a float and the first bits of its mantissa are such a scale.
    constexpr uint32_t kFractionBits = 23 - kBandBits;
    const auto bits = [](Tick age) {
      return std::bit_cast<uint32_t>(static_cast<float>(age + kBandsPerDoubling));
    };
    const uint32_t scaled = bits(std::min(ticks, BandStart(kBands - 1))) - bits(0);
    band = scaled >> kFractionBits;
    fraction = static_cast<float>(scaled % (1U << kFractionBits)) / (1U << kFractionBits);
  }

  uint32_t band;
  // How far into the band it is, from 0 to 1.
  float fraction;
};

}  // namespace kvdepot
