// What a store keeps when not all of it fits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/layout/need.h"

namespace kvdepot {

// One family's chunks, in order.
struct Demand {
  struct Chunk {
    TokenRange tokens;
    uint64_t pages;  // 0 if it is held
  };
  Need need;
  std::vector<Chunk> chunks = {};
};

// The most tokens for which `pages` are enough to give every family what it needs.
uint32_t LongestThatFits(std::span<const Demand> demands, uint64_t pages);

}  // namespace kvdepot
