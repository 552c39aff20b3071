#include "core/index/longest_hit.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace kvdepot {
namespace {

constexpr uint32_t kChunkSize = 8;
constexpr uint32_t kChunks = 12;

// Random families, each with random gaps.
class RandomCache {
 public:
  explicit RandomCache(std::mt19937& random) {
    space_.cell_size = 1U << (random() % 3);
    for (size_t count = 1 + (random() % 3); space_.families.size() < count;) {
      const Need window{.kind = Need::Kind::kWindow,
                        .tokens = 1 + static_cast<uint32_t>(random() % 30)};
      const Need state{.kind = Need::Kind::kState, .tokens = space_.cell_size};
      space_.families.push_back({.mark = {}, .need = random() % 3 == 0 ? state : window});
      for (uint32_t& length : lengths_.emplace_back()) {
        length = random() % 4 != 0 ? kChunkSize : random() % kChunkSize;
      }
      for (bool& held : snapshots_.emplace_back()) held = random() % 3 == 0;
    }
  }

  uint32_t ByLongestHit(uint32_t most) const {
    const auto reach = [&](uint32_t family, uint32_t chunk) {
      return (chunk * kChunkSize) + lengths_[family].at(chunk);
    };
    const auto has_snapshot = [&](uint32_t family, uint32_t end) {
      return snapshots_[family].at(end);
    };
    return LongestHit(space_, most, {.reach = reach, .has_snapshot = has_snapshot});
  }

  uint32_t ByTryingEach(uint32_t most) const {
    while (most > 0 && !CanCarryOnAfter(most)) --most;
    return most;
  }

 private:
  bool CanCarryOnAfter(uint32_t end) const {
    for (size_t family = 0; family < space_.families.size(); ++family) {
      const Need need = space_.families[family].need;
      if (need.kind == Need::Kind::kState && !snapshots_[family][end]) return false;
      for (uint32_t back = 1; back <= std::min(end, need.tokens); ++back) {
        const uint32_t token = end - back;
        const bool held = token % kChunkSize < lengths_[family][token / kChunkSize];
        if (need.kind == Need::Kind::kWindow && !held) return false;
      }
    }
    return end % space_.cell_size == 0;
  }

  KeySpace space_{.root = {}, .chunk_size = kChunkSize, .families = {}};
  std::vector<std::array<uint32_t, kChunks>> lengths_;
  std::vector<std::array<bool, (kChunks * kChunkSize) + 1>> snapshots_;
};

TEST(LongestHit, AgreesWithTryingEveryLength) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const RandomCache cache(random);
    const uint32_t most = random() % ((kChunks * kChunkSize) + 1);
    ASSERT_EQ(cache.ByLongestHit(most), cache.ByTryingEach(most)) << round;
  }
}

}  // namespace
}  // namespace kvdepot
