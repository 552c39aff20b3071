// The checksum of all that the lower tiers keep: XXH3, 64 bits, with no seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/spans.h"

namespace kvdepot {

uint64_t Checksum(std::span<const std::byte> bytes);

// It does not depend on where the spans part.
uint64_t Checksum(const Spans& spans);

}  // namespace kvdepot
