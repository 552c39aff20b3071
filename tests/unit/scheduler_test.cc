#include "core/transfer/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/unit/fixtures.h"

namespace kvdepot {
namespace {

// The test plays the copy threads. Each batch is one step of one transfer.
class SchedulerTest : public testing::Test {
 protected:
  static constexpr uint32_t kSteps = 1000;
  using Counters = std::shared_ptr<TransferCounters>;

  std::shared_ptr<Extent> NewExtent(uint32_t ready_layers) {
    std::shared_ptr<Extent> extent = pool_->Allocate(pools_[0].ExtentBytes(4));
    extent->set_ready_layers(ready_layers);
    return extent;
  }

  Counters Add(Direction direction, uint32_t released = kSteps,
               const std::shared_ptr<Extent>& extent = nullptr) {
    auto counters = std::make_shared<TransferCounters>();
    counters->released = released;
    constexpr TokenRange kTokens{.begin = 0, .end = 4};
    Plan plan(direction, pools_, addresses_);
    plan.Add(0, Slots::PerToken(Count(4)),
             std::array{Plan::Part{extent ? extent : NewExtent(kSteps), kTokens, kTokens}});
    scheduler_.Add({.plan = std::move(plan),
                    .tokens = kTokens,
                    .settle = [](Outcome) { return 0U; },
                    .counters = counters},
                   this);
    return counters;
  }

  Scheduler::Batch Take() {
    const std::optional<Scheduler::Batch> batch = scheduler_.TryTake();
    if (!batch) throw std::logic_error("no batch");
    return *batch;
  }

  // Copies up to `batches`, and returns how many there were.
  int Copy(int batches = 10 * kSteps) {
    int copied = 0;
    for (; copied < batches; ++copied) {
      const std::optional<Scheduler::Batch> batch = scheduler_.TryTake();
      if (!batch) break;
      scheduler_.Finish(*batch, true);
    }
    return copied;
  }

  static uint32_t Done(const Counters& counters) {
    return std::max(counters->progress.load(), kProgressAccepted) - kProgressAccepted;
  }

  const std::vector<PoolLayout> pools_ = PlainPool(kSteps, 1, 4, 1, 4);
  const std::vector<uint64_t> addresses_ = {0};
  const std::unique_ptr<HostPool> pool_ = PoolOfPages(8);
  Scheduler scheduler_{1};
};

TEST_F(SchedulerTest, LayerThatIsNotReleasedBlocksNobodyElse) {
  const Counters held = Add(Direction::kRetrieve, 2);
  const Counters free = Add(Direction::kRetrieve);
  Copy();
  EXPECT_EQ(Done(held), 2);
  EXPECT_EQ(free->progress, kProgressEnded);
}

TEST_F(SchedulerTest, EqualTransfersTakeTurns) {
  const Counters first = Add(Direction::kRetrieve);
  Copy(100);
  const Counters second = Add(Direction::kRetrieve);
  Copy(100);
  EXPECT_EQ(Done(first), 150);
  EXPECT_EQ(Done(second), 50);
}

TEST_F(SchedulerTest, RetrievesGoBeforeStoresWithoutStarvingThem) {
  const Counters store = Add(Direction::kStore);
  const Counters retrieve = Add(Direction::kRetrieve);
  Copy(100);
  EXPECT_GE(Done(retrieve), 70);
  EXPECT_GE(Done(store), 10);
}

TEST_F(SchedulerTest, LayerThatAWorkerWaitsForGoesFirst) {
  const Counters other = Add(Direction::kRetrieve);
  const Counters awaited = Add(Direction::kRetrieve);
  awaited->awaited = ProgressAfter(20);
  Copy(20);
  EXPECT_EQ(Done(awaited), 20);
  Copy(10);
  EXPECT_EQ(Done(other), 5);
}

TEST_F(SchedulerTest, StepIsNotDoneWhileAnEarlierBatchIsInFlight) {
  const Counters counters = Add(Direction::kRetrieve);
  const Scheduler::Batch early = Take();
  Copy(5);
  EXPECT_EQ(Done(counters), 0);
  scheduler_.Finish(early, true);
  EXPECT_EQ(Done(counters), 6);
}

TEST_F(SchedulerTest, CancelledTransferEndsOnlyOnceItsBatchesHaveDrained) {
  const Counters counters = Add(Direction::kRetrieve);
  const Scheduler::Batch batch = Take();
  counters->Decide(Verdict::kCancel);
  scheduler_.Review();
  EXPECT_EQ(Copy(), 0);
  EXPECT_NE(counters->progress, kProgressEnded);
  scheduler_.Finish(batch, true);
  EXPECT_EQ(counters->progress, kProgressEnded);
  EXPECT_EQ(counters->outcome, Outcome::kCancelled);
  EXPECT_EQ(pool_->free_pages(), 8);
}

TEST_F(SchedulerTest, FailedBatchIsNeverReportedDone) {
  const Counters counters = Add(Direction::kRetrieve);
  const Scheduler::Batch failing = Take();
  const Scheduler::Batch later = Take();
  scheduler_.Finish(failing, false);
  EXPECT_EQ(Done(counters), 0);
  scheduler_.Finish(later, true);
  EXPECT_EQ(counters->outcome, Outcome::kFailed);
}

TEST_F(SchedulerTest, StoreEndsOnlyWithACommitThatFollowsItsLastLayer) {
  const Counters hasty = Add(Direction::kStore, kSteps - 1);
  const Counters patient = Add(Direction::kStore);
  Copy();
  EXPECT_EQ(Done(patient), kSteps);
  hasty->Decide(Verdict::kCommit);
  patient->Decide(Verdict::kCommit);
  scheduler_.Review();
  EXPECT_EQ(hasty->outcome, Outcome::kFailed);
  EXPECT_EQ(patient->progress, kProgressEnded);
  EXPECT_EQ(patient->outcome, Outcome::kDone);
}

TEST_F(SchedulerTest, RetrieveFollowsWhateverFillsItsExtent) {
  const std::shared_ptr<Extent> extent = NewExtent(0);
  const Counters reader = Add(Direction::kRetrieve, kSteps, extent);
  EXPECT_EQ(Copy(), 0);
  Add(Direction::kStore, 3, extent);
  Copy();
  EXPECT_EQ(Done(reader), 3);
}

}  // namespace
}  // namespace kvdepot
