#include "core/cache/prefix_cache.h"

#include <algorithm>

#include "core/base/status.h"

namespace kvdepot {
namespace {

// The first token that a transfer may copy: no pool can move part of a cell.
uint32_t FirstToken(const Attachment& attachment, const TransferSpec& spec) {
  return RoundUp(spec.skip_tokens, CommonCellSize(attachment.pools()));
}

// A transfer of the tokens of `entries` from `first_token` on, with nothing to settle yet.
Transfer TransferOf(std::span<const Hold::Entry> entries, uint32_t first_token,
                    const Attachment& attachment, const TransferSpec& spec) {
  Transfer transfer{.plan = attachment.NewPlan(spec.direction), .tokens = {}, .settle = {}};
  while (!entries.empty() && entries.front().tokens.end <= first_token)
    entries = entries.subspan(1);
  if (entries.empty()) return transfer;
  transfer.tokens = {.begin = std::max(entries.front().tokens.begin, first_token),
                     .end = entries.back().tokens.end};
  for (uint32_t pool = 0; pool < attachment.pools().size(); ++pool) {
    std::vector<Plan::Part> parts;
    parts.reserve(entries.size());
    for (const auto& [chunk, held] : entries) {
      parts.push_back({.extent = chunk->extents[pool],
                       .held = held,
                       .moved = {.begin = std::max(held.begin, first_token), .end = held.end}});
    }
    transfer.plan.Add(pool, SlotsOfPool(spec.slots, pool), parts);
  }
  return transfer;
}

// Fills the skipped tokens at the start of a store's first chunk from the chunk that holds them.
void CopySeed(const Reservation& reservation, uint32_t first_token,
              std::span<const PoolLayout> pools) {
  if (reservation.seed == nullptr || reservation.fresh.empty()) return;
  const auto [chunk, tokens] = reservation.fresh.front();
  for (size_t pool = 0; pool < pools.size(); ++pool) {
    CopyLeadingTokens(pools[pool], first_token - tokens.begin, *reservation.seed->extents[pool],
                      reservation.seed->tokens, *chunk->extents[pool], chunk->tokens);
  }
}

}  // namespace

absl::StatusOr<PrefixCache::Hit> PrefixCache::Lookup(const KeySpace& space, const Prompt& prompt,
                                                     LeaseTable::Owner& owner, Duration lease_for) {
  KVDEPOT_RETURN_IF_ERROR(prompt.Check());
  Hold hold = index_.Match(KeyChain(space, prompt));
  Hit hit{.tokens = hold.tokens()};
  asked_tokens_ += prompt.tokens.size();
  hit_tokens_ += hit.tokens;
  if (hit.tokens > 0 && lease_for > Duration::zero()) {
    hit.lease = leases_.Grant(owner, std::move(hold), lease_for);
  }
  return hit;
}

absl::Status PrefixCache::Start(Attachment& attachment, const TransferSpec& spec,
                                std::shared_ptr<TransferCounters> counters) {
  absl::Status status = spec.prompt.Check();
  if (status.ok()) {
    status = CheckSlots(
        spec.slots, attachment.pools(),
        {.begin = spec.skip_tokens, .end = static_cast<uint32_t>(spec.prompt.tokens.size())});
  }
  if (!status.ok()) {
    leases_.Release(spec.lease);
    counters->End(Outcome::kFailed, 0);
    return status;
  }
  Transfer transfer = spec.direction == Direction::kStore ? PlanStore(attachment, spec)
                                                          : PlanRetrieve(attachment, spec);
  leases_.Release(spec.lease);  // the transfer has pins of its own by now
  transfer.counters = std::move(counters);
  attachment.Start(std::move(transfer));
  return absl::OkStatus();
}

Transfer PrefixCache::PlanStore(const Attachment& attachment, const TransferSpec& spec) {
  KeyChain chain(attachment.key_space(), spec.prompt);
  const uint32_t first_token = FirstToken(attachment, spec);
  const uint32_t end_token =
      RoundDown(chain.tokens(), attachment.save_unfull_chunk() ? CommonCellSize(attachment.pools())
                                                               : chain.chunk_size());
  Reservation reservation =
      index_.Reserve(chain, {.begin = std::min(first_token, end_token), .end = end_token},
                     TagOfModel(attachment.model()), attachment.pools());
  dropped_tokens_ += reservation.dropped_tokens;
  CopySeed(reservation, first_token, attachment.pools());

  Transfer transfer = TransferOf(reservation.fresh, first_token, attachment, spec);
  transfer.settle = [this, chain = std::move(chain), reservation = std::move(reservation),
                     bytes = transfer.plan.bytes()](Outcome outcome) mutable -> uint32_t {
    if (outcome != Outcome::kDone) {
      for (const Hold::Entry& entry : reservation.fresh) abandoned_tokens_ += entry.tokens.size();
      return 0;
    }
    stored_tokens_ += index_.Commit(reservation);
    stored_bytes_ += bytes;
    // This match lets go after the reservation does, so the whole prefix ends up in order of use,
    // with any chunks that other stores have added to it meanwhile.
    const Hold held = index_.Match(chain);
    {
      const Reservation let_go = std::move(reservation);
    }
    return held.tokens();
  };
  return transfer;
}

Transfer PrefixCache::PlanRetrieve(const Attachment& attachment, const TransferSpec& spec) {
  Hold hold = index_.Match(KeyChain(attachment.key_space(), spec.prompt));
  Transfer transfer = TransferOf(hold.entries(), FirstToken(attachment, spec), attachment, spec);
  transfer.settle = [this, hold = std::move(hold), tokens = transfer.tokens.size(),
                     bytes = transfer.plan.bytes()](Outcome outcome) -> uint32_t {
    if (outcome != Outcome::kDone) return 0;
    retrieved_tokens_ += tokens;
    retrieved_bytes_ += bytes;
    return hold.tokens();
  };
  return transfer;
}

uint64_t PrefixCache::Clear(const std::optional<std::string>& model) {
  return index_.Clear(model ? std::optional(TagOfModel(*model)) : std::nullopt);
}

PrefixCache::Usage PrefixCache::usage() const {
  return {.index = index_.usage(),
          .leases = leases_.usage(),
          .asked_tokens = asked_tokens_,
          .hit_tokens = hit_tokens_,
          .stored_tokens = stored_tokens_,
          .dropped_tokens = dropped_tokens_,
          .abandoned_tokens = abandoned_tokens_,
          .retrieved_tokens = retrieved_tokens_,
          .stored_bytes = stored_bytes_,
          .retrieved_bytes = retrieved_bytes_};
}

}  // namespace kvdepot
