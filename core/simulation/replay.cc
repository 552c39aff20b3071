#include "core/simulation/replay.h"

#include <algorithm>
#include <ranges>

#include "absl/container/btree_set.h"
#include "core/base/status.h"
#include "core/index/prefix_index.h"
#include "core/policy/policy.h"

namespace kvdepot {
namespace {

// A model whose chunks have one token and take one page. A block's number is that token.
absl::StatusOr<Family> OnePageFamily() {
  const View view{.dtype = "uint8",
                  .element_bytes = 1,
                  .axes = {{AxisName::kBlock, 1, HostPool::kPageBytes},
                           {AxisName::kToken, 1, HostPool::kPageBytes},
                           {AxisName::kDim, HostPool::kPageBytes, 1}}};
  KVDEPOT_ASSIGN_OR_RETURN(const PoolLayout pool,
                           PoolLayout::Make({.layers = {{view}}}, {&HostPool::kPageBytes, 1}, 1));
  return Family{.need = {}, .pools = {pool}};
}

}  // namespace

absl::StatusOr<uint64_t> Replay(const Trace& trace, uint64_t capacity_blocks, bool lru,
                                OnRequest on_request) {
  // Room for every block is as good as any more.
  const uint64_t bytes = std::min(capacity_blocks, trace.distinct_blocks()) * HostPool::kPageBytes;
  if (bytes == 0) return 0;
  KVDEPOT_ASSIGN_OR_RETURN(const Family family, OnePageFamily());
  KVDEPOT_ASSIGN_OR_RETURN(const std::unique_ptr<HostPool> pool, HostPool::CreateHollow(bytes));
  const KeySpace space{.root = {}, .chunk_size = 1};
  Policy policy({.lru = lru, .estimates = false, .host_bytes = bytes});
  Tiers tiers;
  PrefixIndex index(*pool, tiers);
  index.Follow(policy.host_guide(), policy.lower_guide());

  uint64_t hits = 0;
  for (size_t i = 0; i < trace.requests(); ++i, on_request()) {
    const KeyChain chain(space, {.tokens = trace.request(i)});
    policy.NoteLookup(space, chain);
    hits += index.Match(space, chain).tokens();
    const Advice advice = policy.NoteStore(space, Caller(), chain, chain.tokens());
    const PrefixIndex::Wanted wanted{.chain = chain,
                                     .chunks = ChunksUpTo(chain.tokens(), 1),
                                     .first_token = 0,
                                     .model = 0,
                                     .family = family,
                                     .advice = &advice};
    index.Commit(index.Reserve({&wanted, 1}).front());
  }
  return hits;
}

uint64_t ReplayOptimum(const Trace& trace, uint64_t capacity_blocks, OnRequest on_request) {
  // Counted through all requests' blocks: where each is next wanted. A tail is then wanted later
  // than its head, even by the same request.
  constexpr uint32_t kNever = UINT32_MAX;
  std::vector<uint32_t> next(trace.blocks());
  std::vector<uint32_t> upcoming(trace.distinct_blocks(), kNever);
  auto at = static_cast<uint32_t>(trace.blocks());
  for (size_t i = trace.requests(); i-- > 0;) {
    for (const uint32_t block : trace.request(i) | std::views::reverse) {
      --at;
      next[at] = std::exchange(upcoming[block], at);
    }
  }

  // The held blocks, each as the place where it is next wanted.
  absl::btree_set<uint32_t> held;
  uint64_t hits = 0;
  for (size_t i = 0; i < trace.requests(); ++i, on_request()) {
    for (const size_t end = at + trace.request(i).size(); at < end; ++at) {
      hits += held.erase(at);
      if (next[at] != kNever) held.insert(next[at]);
    }
    while (held.size() > capacity_blocks) held.erase(std::prev(held.end()));
  }
  return hits;
}

}  // namespace kvdepot
