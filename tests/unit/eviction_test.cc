// The policy and the index together, on generated traffic.

#include <gtest/gtest.h>

#include <filesystem>
#include <list>

#include "absl/strings/str_cat.h"
#include "core/disk/disk.h"
#include "core/index/prefix_index.h"
#include "core/policy/policy.h"
#include "core/simulation/replay.h"
#include "tests/unit/fixtures.h"
#include "tests/unit/workloads.h"

namespace kvdepot {
namespace {

constexpr uint64_t kCapacity = 1000;

Trace TraceOf(const Workloads::Requests& requests) {
  Trace trace;
  for (const auto& blocks : requests)
    trace.Add(std::vector<uint64_t>(blocks.begin(), blocks.end()));
  return trace;
}

double Hits(const Workloads::Requests& requests, uint64_t capacity, bool lru) {
  return static_cast<double>(Replay(TraceOf(requests), capacity, lru, [] {}).value());
}

double OverLru(const Workloads::Requests& requests, uint64_t capacity = kCapacity) {
  return Hits(requests, capacity, false) / Hits(requests, capacity, true);
}

class Eviction : public testing::TestWithParam<uint32_t> {
 protected:
  Workloads workloads_{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(Seeds, Eviction, testing::Values(1, 2));

TEST_P(Eviction, LruHitsAsAListDoes) {
  const Workloads::Requests requests = workloads_.Chats(500, 5);
  for (const size_t capacity : {1, 20, 200}) {
    std::list<uint32_t> held;
    double hits = 0;
    for (const auto& blocks : requests) {
      const auto missing = [&](uint32_t block) { return std::ranges::count(held, block) == 0; };
      hits += static_cast<double>(std::ranges::find_if(blocks, missing) - blocks.begin());
      for (const uint32_t block : blocks) held.remove(block);
      held.insert(held.begin(), blocks.begin(), blocks.end());
      held.resize(std::min(held.size(), capacity));
    }
    EXPECT_EQ(Hits(requests, capacity, true), hits);
  }
}

TEST_P(Eviction, ReplayIsDeterministicAndBelowTheOptimum) {
  const Workloads::Requests requests = workloads_.Chats(2000, 100);
  const double hits = Hits(requests, kCapacity, false);
  EXPECT_EQ(Hits(requests, kCapacity, false), hits);
  EXPECT_LT(hits, ReplayOptimum(TraceOf(requests), kCapacity, [] {}));
}

TEST_P(Eviction, BeatsLruWherePopularityOrTurnsTellMore) {
  EXPECT_GT(OverLru(workloads_.Zipf(4000, 2000)), 1.2);
  EXPECT_GT(OverLru(workloads_.Chats(4000, 200)), 1.3);
}

TEST_P(Eviction, KeepsPartOfACycleThatDoesNotFit) {
  const Workloads::Requests requests = workloads_.Cycle(3000, 150);
  EXPECT_EQ(Hits(requests, kCapacity, true), 0);
  EXPECT_GT(Hits(requests, kCapacity, false),
            0.85 * ReplayOptimum(TraceOf(requests), kCapacity, [] {}));
}

TEST_P(Eviction, KeepsUpWithLruWhereOnlyRecencyTells) {
  const Workloads::Requests requests = workloads_.Recency(4000, 80);
  for (const uint64_t capacity : {500, 2000, 8000}) EXPECT_GT(OverLru(requests, capacity), 0.99);
}

TEST_P(Eviction, FollowsAWorkloadThatChangesHalfway) {
  const Workloads::Requests cycle = workloads_.Cycle(3000, 150);
  const Workloads::Requests recency = workloads_.Recency(3000, 40);
  const auto hits_after = [](Workloads::Requests before, const Workloads::Requests& after) {
    const double earlier = Hits(before, kCapacity, false);
    before.insert(before.end(), after.begin(), after.end());
    return Hits(before, kCapacity, false) - earlier;
  };
  EXPECT_GT(hits_after(cycle, recency), 0.95 * Hits(recency, kCapacity, true));
  EXPECT_GT(hits_after(recency, cycle), 0.7 * Hits(cycle, kCapacity, false));
}

// A parallel group whose blocks have 2 tokens, and chunks 4.
struct Model {
  uint64_t id = 0;
  std::vector<Need> needs = {Need()};
  uint64_t shards = 1;
  uint64_t chunk_pages = 1;
  // Prompts end in an unfull chunk, which the next turn continues.
  bool unfull = false;
};

// Makes the calls that the daemon makes for an engine.
class Engine {
 public:
  Engine(uint64_t pages, bool lru, TierOptions tiers = {})
      : pool_(HostPool::CreateHollow(pages * HostPool::kPageBytes).value()),
        policy_({.lru = lru,
                 .host_bytes = pages * HostPool::kPageBytes,
                 .lower_bytes = tiers.backends.size() * kMiB}),
        tiers_(std::move(tiers), {}) {
    index_.Follow(policy_.host_guide(), policy_.lower_guide());
  }

  // The tokens hit.
  uint32_t Serve(const Model& model, const Workloads::Blocks& blocks) {
    KeySpace space{.root = {.high = model.id},
                   .chunk_size = 4,
                   .cell_size = 2,
                   .families = {},
                   .shard = KeySpace::kWholeGroup,
                   .shards = model.shards};
    for (uint64_t i = 0; i < model.shards * model.needs.size(); ++i) {
      space.families.push_back(
          {.mark = {.high = i, .low = i}, .need = model.needs[i % model.needs.size()]});
    }
    std::vector<uint32_t> tokens;
    for (const uint32_t block : blocks) tokens.insert(tokens.end(), 4, block);
    if (model.unfull) tokens.resize(tokens.size() - 2);
    const KeyChain chain(space, {.tokens = tokens});
    const uint32_t hit = Match(space, chain, policy_.NoteLookup(space, chain));
    for (uint64_t shard = 0; shard < model.shards; ++shard) Store(model, space, shard, chain);
    return hit;
  }

  const Policy& policy() const { return policy_; }

 private:
  uint32_t Match(const KeySpace& space, const KeyChain& chain, const Advice& advice) {
    Hold hold = index_.Match(space, chain);
    index_.Expect(hold, advice);
    return hold.tokens();
  }

  void Store(const Model& model, KeySpace space, uint64_t shard, const KeyChain& chain) {
    const size_t count = model.needs.size();
    space.shard = shard;
    space.families.erase(space.families.begin(), space.families.begin() + (shard * count));
    space.families.resize(count);
    const Advice advice =
        policy_.NoteStore(space, {.chunk_pages = model.chunk_pages * count}, chain, chain.tokens());
    const auto pools = PlainPool(model.chunk_pages, 1, 2, HostPool::kPageBytes / 4, 4);
    std::list<Family> families;
    std::vector<PrefixIndex::Wanted> wanted;
    wanted.reserve(count);
    for (const auto& [mark, need] : space.families) {
      wanted.push_back({.chain = chain.Marked(mark),
                        .chunks = need.kind == Need::Kind::kState
                                      ? std::vector{need.Before(chain.tokens())}
                                      : ChunksUpTo(chain.tokens(), 4),
                        .first_token = 0,
                        .model = 0,
                        .family = families.emplace_back(Family{.need = need, .pools = pools}),
                        .advice = &advice});
    }
    std::vector<Reservation> reservations = index_.Reserve(wanted);
    for (const Reservation& reservation : reservations) index_.Commit(reservation);
    const Hold last_to_go = index_.Match(space, chain);
    reservations.clear();
  }

  const std::unique_ptr<HostPool> pool_;
  Policy policy_;
  Tiers tiers_;
  PrefixIndex index_{*pool_, tiers_};
};

double Hits(const Model& model, const Workloads::Requests& requests, uint64_t pages, bool lru) {
  Engine engine(pages, lru);
  double hits = 0;
  for (const auto& blocks : requests) hits += engine.Serve(model, blocks);
  return hits;
}

TEST_P(Eviction, ShardsWindowsStatesAndUnfullChunksDoNoWorseThanByLru) {
  const Need window{Need::Kind::kWindow, 8};
  const Need state{Need::Kind::kState, 2};
  const std::vector<Model> models = {
      {.shards = 4},
      {.unfull = true},
      {.needs = {window}},
      {.needs = {Need(), window}},
      {.needs = {Need(), state}},
      {.needs = {Need(), window, state}, .shards = 2, .unfull = true}};
  const std::vector all = {workloads_.Chats(2000, 100), workloads_.Zipf(2000, 500),
                           workloads_.Recency(2000, 40)};
  for (const Model& model : models) {
    const uint64_t pages = kCapacity * model.shards * model.needs.size();
    for (const auto& requests : all) {
      const double lru = Hits(model, requests, pages, true);
      const double hits = Hits(model, requests, pages, false);
      EXPECT_GE(hits, 0.99 * lru) << "model " << &model - models.data() << ", workload "
                                  << &requests - all.data();
    }
  }
}

TEST_P(Eviction, RoomGoesToTheModelThatHitsMoreTokensWithIt) {
  const Model small{.id = 1};
  const Model large{.id = 2, .chunk_pages = 8};
  Engine engine(2 * kCapacity, /*lru=*/false);
  Engine lru(2 * kCapacity, /*lru=*/true);
  double small_hits = 0;
  double large_hits = 0;
  double lru_hits = 0;
  for (const auto& blocks : workloads_.Recency(2000, 60)) {
    small_hits += engine.Serve(small, blocks);
    large_hits += engine.Serve(large, blocks);
    lru_hits += lru.Serve(small, blocks) + lru.Serve(large, blocks);
  }
  EXPECT_GT(small_hits, 4 * large_hits);
  EXPECT_GT(small_hits + large_hits, 1.5 * lru_hits);
}

// Nothing writes here, so every chunk waits for the disk.
TEST_P(Eviction, UnwrittenChunksGoOldestFirst) {
  const std::string folder = absl::StrCat("/var/tmp/kvdepot-eviction-", getpid());
  TierOptions tiers;
  tiers.backends.push_back(
      disk::OpenDisk(disk::OpenFolder(folder, disk::Folder::Access::kWrite).value(),
                     {.size_bytes = kMiB})
          .value());
  Engine engine(kCapacity, /*lru=*/false, std::move(tiers));
  const Workloads::Requests requests = workloads_.Chats(2000, 200);
  double hits = 0;
  for (const auto& blocks : requests) hits += engine.Serve(Model(), blocks);
  EXPECT_EQ(hits, Hits(Model(), requests, kCapacity, /*lru=*/true));
  std::filesystem::remove_all(folder);
}

TEST_P(Eviction, EstimateIsCloseToAReplayAtEachSize) {
  const Workloads::Requests requests = workloads_.Chats(6000, 300);
  for (const bool lru : {false, true}) {
    Engine engine(2 * kCapacity, lru);
    for (const auto& blocks : requests) engine.Serve(Model(), blocks);
    const Policy::Estimate estimate = engine.policy().estimate();
    ASSERT_EQ(estimate.sizes.size(), 5);
    for (const Policy::Estimate::Size& size : estimate.sizes) {
      const uint64_t capacity = size.bytes > 0 ? size.bytes / HostPool::kPageBytes : UINT32_MAX;
      EXPECT_NEAR(size.hit_tokens, 4 * Hits(requests, capacity, lru), 0.03 * estimate.asked_tokens)
          << capacity;
    }
  }
}

}  // namespace
}  // namespace kvdepot
