#include <gtest/gtest.h>

#include "core/disk/log.h"
#include "core/disk/write_budget.h"
#include "tests/unit/fixtures.h"

namespace kvdepot::disk {
namespace {

Record RecordOf(uint32_t number) {
  return {.name = {.key = {.high = number, .low = 7}, .tokens = 4},
          .shape = ChunkShape::Of(PlainPool(3, 1, 4, 2000, 4), 4),
          .runs = {{.first = (2 * number) + 1, .count = 1}, {.first = 1000 + number, .count = 1}},
          .seal = number};
}

TEST(DiskLog, LaterEntriesOverruleEarlierOnes) {
  std::string log;
  for (const uint32_t number : {1, 2, 1, 3}) AppendPut(log, RecordOf(number));
  AppendUse(log, std::array{RecordOf(9).name.key, RecordOf(1).name.key});
  AppendDrop(log, RecordOf(2).name.key);
  AppendWear(log, {.bytes = 5, .unix_seconds = 6});
  const Replayed replayed = Replay(log);
  ASSERT_EQ(replayed.records.size(), 2);
  EXPECT_EQ(replayed.records[0]->seal, 3);
  EXPECT_EQ(replayed.records[1]->seal, 1);
  EXPECT_EQ(replayed.records[1]->shape, RecordOf(1).shape);
  EXPECT_EQ(replayed.wear.bytes, 5);
  EXPECT_EQ(replayed.damaged_bytes, 0);
}

TEST(DiskLog, AnyFlippedBitCostsJustItsEntry) {
  std::string log;
  for (uint32_t number = 0; number < 3; ++number) AppendPut(log, RecordOf(number));
  const size_t entry_bytes = PutBytes(RecordOf(0).shape, 2);
  for (size_t bit = 0; bit < 8 * log.size(); ++bit) {
    std::string damaged = log;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    const Replayed replayed = Replay(damaged);
    ASSERT_EQ(replayed.records.size(), 2) << bit;
    ASSERT_EQ(replayed.damaged_bytes, entry_bytes) << bit;
    for (const auto& record : replayed.records) ASSERT_NE(record->seal, bit / 8 / entry_bytes);
  }
}

TEST(DiskLog, EntryWhosePagesDoNotFitItsShapeIsPassedOver) {
  for (const PageList& runs : {PageList{{1, 1}}, PageList{{0, 2}}, PageList{{UINT32_MAX, 2}}}) {
    Record record = RecordOf(1);
    record.runs = runs;
    std::string log;
    AppendPut(log, record);
    EXPECT_TRUE(Replay(log).records.empty());
  }
}

TEST(WriteBudget, GivesADaysWorthAtOnceAndThenItsRate) {
  constexpr uint64_t kHour = 3600;
  WriteBudget budget(2400, {});
  EXPECT_EQ(budget.Left(1000 * kHour), 2400);
  budget.Spend(2400, 1000 * kHour);
  EXPECT_EQ(budget.Left(1000 * kHour), 0);
  EXPECT_EQ(budget.Left(1001 * kHour), 100);
  EXPECT_EQ(budget.Left(2000 * kHour), 2400);
  EXPECT_EQ(budget.Left(900 * kHour), 2400);  // the clock was set back
}

}  // namespace
}  // namespace kvdepot::disk
