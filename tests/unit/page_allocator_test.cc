#include "core/pool/page_allocator.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace kvdepot {
namespace {

PageList Take(PageAllocator& allocator, uint64_t pages) {
  return allocator.Allocate(pages).value_or(PageList());
}

TEST(PageAllocator, ScatteredFreePagesServeOneLargeRequest) {
  PageAllocator allocator(8, 8);
  std::vector<PageList> singles(8);
  for (PageList& single : singles) single = Take(allocator, 1);
  for (size_t i = 0; i < 8; i += 2) allocator.Free(singles[i]);
  EXPECT_FALSE(allocator.Allocate(5).has_value());
  EXPECT_EQ(Take(allocator, 4).size(), 4);
}

TEST(PageAllocator, RandomUseNeverSharesAPageOrCrossesASlabAndLeavesNoFragments) {
  constexpr uint32_t kPages = 1000;
  constexpr uint32_t kSlab = 128;
  PageAllocator allocator(kPages, kSlab);
  std::vector<bool> used(kPages);
  std::vector<PageList> live;
  const auto mark = [&](const PageList& runs, bool now) {
    uint32_t pages = 0;
    for (const PageRun run : runs) {
      EXPECT_EQ(run.first / kSlab, (run.first + run.count - 1) / kSlab);
      for (uint32_t page = run.first; page < run.first + run.count; ++page, ++pages) {
        EXPECT_NE(used.at(page), now);
        used[page] = now;
      }
    }
    return pages;
  };

  std::mt19937 random(1);
  uint32_t free_pages = kPages;
  for (int step = 0; step < 20'000; ++step) {
    const uint32_t wanted = 1 + (random() % 150);
    const PageList runs = Take(allocator, wanted);
    ASSERT_EQ(runs.empty(), wanted > free_pages);
    if (runs.empty()) {
      std::swap(live[random() % live.size()], live.back());
      free_pages += mark(live.back(), false);
      allocator.Free(live.back());
      live.pop_back();
    } else {
      ASSERT_EQ(mark(runs, true), wanted);
      free_pages -= wanted;
      live.push_back(runs);
    }
    ASSERT_EQ(allocator.free_pages(), free_pages);
  }
  for (const PageList& runs : live) allocator.Free(runs);
  EXPECT_EQ(Take(allocator, kPages).size(), 8);
}

TEST(PageAllocator, ClaimTakesJustThosePagesOrNone) {
  PageAllocator pages(10, 100);
  EXPECT_TRUE(pages.Claim({.first = 3, .count = 2}));
  EXPECT_FALSE(pages.Claim({.first = 1, .count = 3}));
  EXPECT_FALSE(pages.Claim({.first = 4, .count = 2}));
  EXPECT_FALSE(pages.Claim({.first = 9, .count = 2}));
  EXPECT_TRUE(pages.Claim({.first = 0, .count = 3}));
  EXPECT_EQ(pages.free_pages(), 5);
}

}  // namespace
}  // namespace kvdepot
