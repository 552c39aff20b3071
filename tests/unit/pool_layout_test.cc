#include "core/layout/pool_layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/unit/fixtures.h"

namespace kvdepot {
namespace {

using enum AxisName;
using testing::HasSubstr;

absl::StatusOr<PoolLayout> Make(std::vector<View> layer, uint64_t bytes = kGiB) {
  return PoolLayout::Make({.layers = {std::move(layer)}}, std::vector{bytes}, 256);
}

std::string Geometry(std::vector<View> layer) {
  return Make(std::move(layer))->layers()[0].geometry;
}

std::string Refusal(const View& view, uint64_t bytes = kGiB) {
  return std::string(Make({view}, bytes).status().message());
}

TEST(PoolLayout, OuterAxesAndBlockSizeAreNotInTheIdentityWhereTokensAreOutermost) {
  const std::string expected =
      Geometry({Contiguous({{kKv, 2}, {kBlock, 10}, {kToken, 16}, {kHead, 4}, {kDim, 8}})});
  const View half = Contiguous({{kToken, 500}, {kHead, 4}, {kDim, 8}});
  EXPECT_EQ(Geometry({Contiguous({{kBlock, 7}, {kKv, 2}, {kToken, 32}, {kHead, 4}, {kDim, 8}})}),
            expected);
  EXPECT_EQ(Geometry({Contiguous({{kKv, 2}, {kBlock, 7}, {kToken, 1}, {kHead, 4}, {kDim, 8}})}),
            expected);
  EXPECT_EQ(Geometry({half, half}), expected);
}

TEST(PoolLayout, ByteOrderInsideABlockIsInTheIdentity) {
  const std::set<std::string> geometries = {
      Geometry({Contiguous({{kKv, 2}, {kBlock, 9}, {kToken, 16}, {kHead, 4}, {kDim, 8}})}),
      Geometry({Contiguous({{kKv, 2}, {kBlock, 9}, {kToken, 16}, {kHead, 8}, {kDim, 4}})}),
      Geometry({Contiguous({{kKv, 2}, {kBlock, 9}, {kToken, 16}, {kDim, 8}, {kHead, 4}})}),
      Geometry({Contiguous({{kKv, 2}, {kBlock, 9}, {kHead, 4}, {kToken, 16}, {kDim, 8}})}),
      Geometry({Contiguous({{kKv, 2}, {kBlock, 9}, {kHead, 4}, {kToken, 32}, {kDim, 8}})}),
      Geometry({Contiguous({{kBlock, 9}, {kToken, 16}, {kKv, 2}, {kHead, 4}, {kDim, 8}})})};
  EXPECT_EQ(geometries.size(), 6);
}

TEST(PoolLayout, ViewMustEndInsideItsAllocation) {
  const std::vector<Axis> axes = {{kBlock, 10}, {kToken, 16}, {kDim, 8}};
  EXPECT_TRUE(Make({Contiguous(axes)}, 1280).ok());
  EXPECT_THAT(Refusal(Contiguous(axes), 1279), HasSubstr("past the end"));
  EXPECT_THAT(Refusal(Contiguous(axes, 1), 1280), HasSubstr("past the end"));
  EXPECT_THAT(Refusal(Contiguous(axes, UINT64_MAX - 100), 1280), HasSubstr("past the end"));
}

TEST(PoolLayout, StrideThatWrapsAroundIsRefused) {
  View view = Contiguous({{kBlock, 3}, {kToken, 16}, {kDim, 8}});
  view.axes[0].stride = 1ULL << 63;
  EXPECT_THAT(Refusal(view), HasSubstr("past the end"));
}

TEST(PoolLayout, SlotsThatShareBytesAreRefused) {
  View view = Contiguous({{kBlock, 3}, {kToken, 16}, {kDim, 8}});
  view.axes[0].stride = 0;
  EXPECT_THAT(Refusal(view), HasSubstr("overlap"));
}

TEST(PoolLayout, NoAcceptedViewReachesOutsideItsAllocation) {
  constexpr uint64_t kBytes = 4096;
  std::mt19937_64 random(1);
  const auto number = [&]() -> uint64_t {
    const uint64_t small = random() % 5;
    return random() % 8 == 0 ? (1ULL << (random() % 64)) - small : (1ULL << (random() % 8)) + small;
  };
  int accepted = 0;
  for (int trial = 0; trial < 200'000; ++trial) {
    View view{.offset = number(), .dtype = "x", .element_bytes = 1U << (random() % 3), .axes = {}};
    for (const AxisName name : {kKv, kBlock, kToken, kHead, kDim}) {
      if (random() % 2 == 0)
        view.axes.push_back({name, random() % 2 == 0 ? 2 : number(), number()});
    }
    const auto pool = Make({view}, kBytes);
    if (!pool.ok()) continue;
    ++accepted;
    for (const Plane& plane : pool->layers()[0].planes) {
      const __int128 end = __int128{plane.offset} +
                           (__int128{pool->blocks() - 1} * plane.block_stride) +
                           (__int128{pool->block_cells() - 1} * plane.cell_stride) +
                           plane.lanes[plane.lanes.size() - 1] +
                           plane.parts[plane.parts.size() - 1] + plane.part_bytes;
      ASSERT_TRUE(end <= kBytes) << "trial " << trial;
    }
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace kvdepot
