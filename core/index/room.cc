#include "core/index/room.h"

#include <algorithm>

namespace kvdepot {

uint32_t LongestThatFits(std::span<const Demand> demands, uint64_t pages) {
  std::vector<std::vector<uint64_t>> pages_before;
  for (const Demand& demand : demands) {
    std::vector<uint64_t>& sums = pages_before.emplace_back(1, 0);
    for (const Demand::Chunk& chunk : demand.chunks) sums.push_back(sums.back() + chunk.pages);
  }
  const auto pages_for = [&](uint32_t end) {
    uint64_t total = 0;
    for (size_t i = 0; i < demands.size(); ++i) {
      const auto sum_while = [&](auto before) {
        const std::vector<Demand::Chunk>& chunks = demands[i].chunks;
        return pages_before[i][std::ranges::partition_point(chunks, before) - chunks.begin()];
      };
      const uint32_t begin = demands[i].need.Before(end).begin;
      total += sum_while([&](const auto& chunk) { return chunk.tokens.begin < end; }) -
               sum_while([&](const auto& chunk) { return chunk.tokens.end <= begin; });
    }
    return total;
  };

  // Where there are snapshots, a hit can end nowhere else.
  const auto has_snapshots = [](const Demand& demand) {
    return demand.need.kind == Need::Kind::kState && !demand.chunks.empty();
  };
  const bool snapshots_only = std::ranges::any_of(demands, has_snapshots);
  uint32_t longest = 0;
  for (const Demand& demand : demands) {
    if (snapshots_only && !has_snapshots(demand)) continue;
    for (const Demand::Chunk& chunk : demand.chunks) {
      if (chunk.tokens.end > longest && pages_for(chunk.tokens.end) <= pages) {
        longest = chunk.tokens.end;
      }
    }
  }
  return longest;
}

}  // namespace kvdepot
