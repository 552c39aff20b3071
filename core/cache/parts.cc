#include "core/cache/parts.h"

#include <algorithm>
#include <vector>

namespace kvdepot {

bool Fits(const Hold::Entry& entry, const Family& family) {
  if (!entry.in_host()) {
    const ChunkShape& shape = entry.fill ? entry.fill->shape() : entry.saved.chunk->shape();
    return shape == ChunkShape::Of(family.pools, entry.tokens.size());
  }
  return std::ranges::equal(entry.chunk->extents, family.pools,
                            [&](const auto& extent, const PoolLayout& pool) {
                              return extent->bytes() == pool.ExtentBytes(entry.tokens.size());
                            });
}

void AddParts(std::span<const Hold::Entry> entries, std::span<const Family> families,
              uint32_t number, TokenRange tokens, const TransferSpec& spec, Plan& plan) {
  const Family& family = families[number];
  for (uint32_t pool = 0; pool < family.pools.size(); ++pool) {
    const uint32_t begin = RoundDown(tokens.begin, family.pools[pool].cell_size());
    std::vector<Plan::Part> parts;
    parts.reserve(entries.size());
    for (const Hold::Entry& entry : entries) {
      if (entry.family != number) continue;
      const TokenRange held = entry.tokens;
      parts.push_back(
          {.extent = entry.chunk != nullptr ? entry.chunk->extents[pool] : nullptr,
           .held = held,
           .moved = {.begin = std::max(held.begin, begin), .end = std::min(held.end, tokens.end)}});
    }
    plan.Add(family.numbers[pool], SlotsOfPool(spec.slots, family.numbers[pool]), parts);
  }
}

uint32_t GivenFrom(const Family& family, TokenRange tokens, const TransferSpec& spec) {
  if (family.need.kind == Need::Kind::kPrefix) return tokens.begin;
  for (size_t pool = 0; pool < family.pools.size(); ++pool) {
    tokens.begin = SlotsOfPool(spec.slots, family.numbers[pool])
                       .GivenFrom(tokens, family.pools[pool].block_size());
  }
  return tokens.begin;
}

}  // namespace kvdepot
