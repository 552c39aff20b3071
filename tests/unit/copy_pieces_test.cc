#include "core/cpu/copy_pieces.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <random>
#include <vector>

namespace kvdepot {
namespace {

TEST(CopyPieces, EveryInstructionSetCopiesAnyAlignmentAndNothingMore) {
  std::mt19937 random(1);
  std::vector<std::byte> source(kMiB);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int trial = 0; trial < 40; ++trial) {
      const Direction direction = trial % 2 == 0 ? Direction::kStore : Direction::kRetrieve;
      const size_t longest = size_t{8} << (trial / 3);
      std::vector<std::byte> actual(kMiB);
      std::vector<std::byte> expected(kMiB);
      std::vector<Piece> pieces;
      for (size_t at = 0; at < kMiB - (2 * longest); at += random() % 3) {
        const size_t bytes = 1 + (random() % longest);
        std::byte* from = &source[random() % (kMiB - bytes)];
        std::byte* to = &actual[at];
        std::copy_n(from, bytes, &expected[at]);
        if (direction == Direction::kRetrieve) std::swap(from, to);
        pieces.push_back({.device = reinterpret_cast<uintptr_t>(from), .host = to, .bytes = bytes});
        at += bytes;
      }
      CopyPieces(direction, pieces);
      ASSERT_TRUE(actual == expected) << hwy::TargetName(target) << ", trial " << trial;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace kvdepot
