#include "core/transfer/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/unit/fixtures.h"

namespace kvdepot {
namespace {

using enum AxisName;
using testing::ElementsAre;

// The sizes of the pieces that move `slots` of a pool's first layer.
std::vector<uint64_t> PieceSizes(const std::vector<PoolLayout>& pools, const Slots& slots,
                                 uint32_t tokens, HostPool& host) {
  const std::vector<uint64_t> addresses = {0};
  const TokenRange range{.begin = 0, .end = tokens};
  Plan plan(Direction::kRetrieve, pools, addresses);
  plan.Add(0, slots,
           std::array{Plan::Part{host.Allocate(pools[0].ExtentBytes(tokens)), range, range}});
  std::vector<Piece> pieces;
  plan.AppendPieces({}, {.step = 1, .segment = 0}, pieces);
  std::vector<uint64_t> sizes(pieces.size());
  std::ranges::transform(pieces, sizes.begin(), &Piece::bytes);
  return sizes;
}

TEST(Plan, AdjacentSlotsMergeAcrossBlocks) {
  const std::vector<uint32_t> slots = {2, 3, 4, 5, 20, 9, 10};
  EXPECT_THAT(PieceSizes(PlainPool(1, 8, 4, 100, 256), Slots::PerToken(slots), 7, *PoolOfPages(1)),
              ElementsAre(400, 100, 200));
}

TEST(Plan, WholeBlockOfAHeadFirstLayoutIsOnePiece) {
  const View view = Contiguous({{kBlock, 8}, {kHead, 3}, {kToken, 4}, {kDim, 10}});
  const std::vector pools = {
      PoolLayout::Make({.layers = {{view}}}, std::vector{kMiB}, 256).value()};
  const std::vector<uint32_t> blocks = {5, 2, 7};
  EXPECT_THAT(PieceSizes(pools, Slots::PerBlock(blocks), 10, *PoolOfPages(1)),
              ElementsAre(120, 120, 20, 20, 20));
}

TEST(Plan, PieceIsCutWhereTheExtentsPagesPart) {
  constexpr uint64_t kPage = HostPool::kPageBytes;
  const std::unique_ptr<HostPool> host = PoolOfPages(3);
  std::shared_ptr<Extent> first = host->Allocate(kPage);
  const std::shared_ptr<Extent> middle = host->Allocate(kPage);
  first = nullptr;
  EXPECT_THAT(PieceSizes(PlainPool(1, 1, 4, kPage / 2, 256), Slots::PerToken(Count(3)), 3, *host),
              ElementsAre(kPage, kPage / 2));
}

}  // namespace
}  // namespace kvdepot
