#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/layout/need.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// The pools of one worker that have the same need. They share chunks: a chunk has an extent for
// each pool of one family, so each family is kept, found and evicted on its own.
struct Family {
  Need need;
  std::vector<PoolLayout> pools = {};
  // Their places among all of the worker's pools.
  std::vector<uint32_t> numbers = {};
};

// In the order of their first pools.
inline std::vector<Family> FamiliesOf(std::span<const PoolLayout> pools) {
  std::vector<Family> families;
  for (uint32_t number = 0; number < pools.size(); ++number) {
    const Need need = pools[number].need();
    auto family = std::ranges::find(families, need, &Family::need);
    if (family == families.end()) family = families.insert(family, {.need = need});
    family->pools.push_back(pools[number]);
    family->numbers.push_back(number);
  }
  return families;
}

}  // namespace kvdepot
