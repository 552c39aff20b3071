#include "core/cache/prefix_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/base/status.h"

namespace kvdepot {
namespace {

// The first token that a transfer may copy: no pool can move part of a cell.
uint32_t FirstToken(const Attachment& attachment, const TransferSpec& spec) {
  return RoundUp(spec.skip_tokens, CommonCellSize(attachment.pools()));
}

// Those of `entries` that have tokens from `first_token` on.
std::span<const Hold::Entry> From(uint32_t first_token, std::span<const Hold::Entry> entries) {
  return {std::ranges::find_if(entries, [&](const auto& e) { return e.tokens.end > first_token; }),
          entries.end()};
}

// A key stands for a layout, so this fails only for what was not written by kvdepotd.
bool Fits(const Hold::Entry& entry, std::span<const PoolLayout> pools) {
  if (!entry.in_host()) {
    const ChunkShape& shape = entry.fill ? entry.fill->shape() : entry.saved.chunk->shape();
    return shape == ChunkShape::Of(pools, entry.tokens.size());
  }
  return std::ranges::equal(entry.chunk->extents, pools, [&](const auto& extent, const auto& pool) {
    return extent->bytes() == pool.ExtentBytes(entry.tokens.size());
  });
}

// A transfer of the tokens of `entries` from `first_token` on, with nothing to settle yet.
Transfer TransferOf(std::span<const Hold::Entry> entries, uint32_t first_token,
                    const Attachment& attachment, const TransferSpec& spec) {
  Transfer transfer{.plan = attachment.NewPlan(spec.direction), .tokens = {}, .settle = {}};
  if (entries.empty()) return transfer;
  transfer.tokens = {.begin = std::max(entries.front().tokens.begin, first_token),
                     .end = entries.back().tokens.end};
  for (uint32_t pool = 0; pool < attachment.pools().size(); ++pool) {
    std::vector<Plan::Part> parts;
    parts.reserve(entries.size());
    for (const Hold::Entry& entry : entries) {
      const TokenRange held = entry.tokens;
      parts.push_back({.extent = entry.chunk != nullptr ? entry.chunk->extents[pool] : nullptr,
                       .held = held,
                       .moved = {.begin = std::max(held.begin, first_token), .end = held.end}});
    }
    transfer.plan.Add(pool, SlotsOfPool(spec.slots, pool), parts);
  }
  return transfer;
}

// Fills the skipped tokens at the start of a store's first chunk from the chunk that holds them.
// If that could not be read, the store does without its first chunk. Returns the tokens so lost.
uint32_t CopySeed(Reservation& reservation, uint32_t first_token,
                  std::span<const PoolLayout> pools) {
  const Hold::Entry& seed = *std::exchange(reservation.seed, nullptr);
  const TokenRange tokens = reservation.fresh.front().tokens;
  if (!Fits(seed, pools) || (seed.fill && seed.fill->state() != Fill::State::kDone)) {
    reservation.fresh.erase(reservation.fresh.begin());
    return tokens.end - first_token;
  }
  for (size_t pool = 0; pool < pools.size(); ++pool) {
    CopyLeadingTokens(pools[pool], first_token - tokens.begin, *seed.chunk->extents[pool],
                      seed.tokens.size(), *reservation.fresh.front().chunk->extents[pool],
                      tokens.size());
  }
  return 0;
}

// Chunks, and the reads that bring them into the pool.
struct Promise {
  Hold hold;
  std::unique_ptr<Loader::Load> load = {};
};

}  // namespace

PrefixCache::PrefixCache(HostPool& pool, TierOptions tiers, std::function<void()> wake)
    : tiers_(std::move(tiers), {.read = [this] { loader_.NoteReads(); },
                                .changed = [this] { write_behind_.NoteHealth(); }}),
      index_(pool, tiers_),
      loader_(pool, tiers_, std::move(wake)),
      write_behind_(pool, index_, tiers_) {}

absl::StatusOr<PrefixCache::Hit> PrefixCache::Lookup(const KeySpace& space, const Prompt& prompt,
                                                     LeaseTable::Owner& owner,
                                                     LookupOptions options) {
  KVDEPOT_RETURN_IF_ERROR(prompt.Check());
  const bool leased = options.lease_for > Duration::zero();
  std::optional<PrefixIndex::Intake> intake;
  if (leased || options.prefetch) {
    intake = IntakeFrom(0);
    // With no lease to keep them, they must stay until a retrieve has had them.
    intake->passing &= leased;
  }
  Hold hold = index_.Match(KeyChain(space, prompt), intake);
  Hit hit{.tokens = hold.tokens()};
  for (const Hold::Entry& entry : hold.entries()) {
    hit.host_tokens += entry.in_host() ? entry.tokens.size() : 0;
  }
  asked_tokens_ += prompt.tokens.size();
  hit_tokens_ += hit.tokens;
  disk_hit_tokens_ += hit.tokens - hit.host_tokens;
  if (leased && hit.tokens > 0) {
    auto promise = std::make_shared<Promise>(Promise{.hold = std::move(hold)});
    promise->load = loader_.ReadAhead(promise->hold.entries());
    hit.lease = leases_.Grant(owner, std::move(promise), options.lease_for);
  } else if (options.prefetch) {
    loader_.Prefetch(std::move(hold));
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
  const std::span<const PoolLayout> pools = attachment.pools();
  Reservation reservation =
      index_.Reserve(chain, {.begin = std::min(first_token, end_token), .end = end_token},
                     TagOfModel(attachment.model()), pools);
  dropped_tokens_ += reservation.dropped_tokens;
  if (const Hold::Entry* seed = reservation.seed; seed && (!seed->fill || !Fits(*seed, pools))) {
    dropped_tokens_ += CopySeed(reservation, first_token, pools);
  }

  Transfer transfer = TransferOf(reservation.fresh, first_token, attachment, spec);
  std::unique_ptr<Loader::Load> seed_load;
  if (reservation.seed != nullptr) {
    seed_load = loader_.ReadNow({reservation.seed, 1}, attachment.device());
    for (uint32_t pool = 0; pool < pools.size(); ++pool) {
      transfer.plan.EndAfter(pool, reservation.seed->chunk->extents[pool]);
    }
  }
  transfer.settle = [this, chain = std::move(chain), reservation = std::move(reservation),
                     seed_load = std::move(seed_load), first_token, pools,
                     bytes = transfer.plan.bytes()](Outcome outcome) mutable -> uint32_t {
    if (outcome != Outcome::kDone) {
      for (const Hold::Entry& entry : reservation.fresh) abandoned_tokens_ += entry.tokens.size();
      return 0;
    }
    if (reservation.seed != nullptr) dropped_tokens_ += CopySeed(reservation, first_token, pools);
    stored_tokens_ += index_.Commit(reservation);
    stored_bytes_ += bytes;
    write_behind_.Add(reservation.hold.entries(), pools);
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
  const uint32_t first_token = FirstToken(attachment, spec);
  Promise promise{
      .hold = index_.Match(KeyChain(attachment.key_space(), spec.prompt), IntakeFrom(first_token))};
  std::span<const Hold::Entry> entries = From(first_token, promise.hold.entries());
  entries = {entries.begin(), std::ranges::find_if_not(entries, [&](const Hold::Entry& entry) {
               return Fits(entry, attachment.pools());
             })};
  promise.load = loader_.ReadNow(entries, attachment.device());

  Transfer transfer = TransferOf(entries, first_token, attachment, spec);
  if (promise.load) transfer.plan.set_feed(promise.load->feed());
  transfer.settle = [this, promise = std::move(promise),
                     ahead_of_writes = write_behind_.courtesy().BeginRetrieve(),
                     tokens = transfer.tokens.size(),
                     bytes = transfer.plan.bytes()](Outcome outcome) -> uint32_t {
    if (outcome == Outcome::kFailed) failed_tokens_ += tokens;
    if (outcome != Outcome::kDone) return 0;
    retrieved_tokens_ += tokens;
    retrieved_bytes_ += bytes;
    return promise.hold.tokens();
  };
  return transfer;
}

PrefixIndex::Intake PrefixCache::IntakeFrom(uint32_t first_token) const {
  // What is unwritten is not evicted for this. Where the pool only stages, it is pinned anyway.
  return {.first_token = first_token,
          .spared_pages = tiers_.host_only_stages() ? 0 : write_behind_.queued_pages(),
          .passing = tiers_.host_only_stages()};
}

absl::StatusOr<uint64_t> PrefixCache::Clear(const std::optional<std::string>& model,
                                            std::function<bool()> abandoned) {
  const uint64_t chunks = index_.Clear(model ? std::optional(TagOfModel(*model)) : std::nullopt);
  KVDEPOT_RETURN_IF_ERROR(WithContext(
      tiers_.Sync(Tiers::Occasion::kClear, {Clock::now() + tiers_.timeout(), std::move(abandoned)}),
      "the chunks are gone now, but a restart may bring them back. Clear again, or "
      "empty the directory first"));
  return chunks;
}

absl::Status PrefixCache::Flush(const Patience& patience) {
  if (!write_behind_.Await(patience)) {
    return absl::DeadlineExceededError(
        absl::StrCat(write_behind_.usage().queued_chunks, " chunks are still unwritten"));
  }
  return tiers_.Sync(Tiers::Occasion::kFlush, patience);
}

bool PrefixCache::Drain(Deadline deadline) {
  // Leave time for the writes under way, and then for the sync that makes them count.
  const Duration margin =
      std::min<Duration>((deadline - Clock::now()) / 4, std::chrono::seconds(1));
  if (!write_behind_.Await({deadline - (2 * margin)})) {
    spdlog::warn("out of time with {} chunks unwritten", write_behind_.usage().queued_chunks);
    write_behind_.Close();
    write_behind_.Await({deadline - margin});
  }
  if (const absl::Status status = tiers_.Sync(Tiers::Occasion::kExit, {deadline}); !status.ok()) {
    spdlog::warn("{}", std::string(status.message()));
  }
  return std::ranges::all_of(tiers_, [](const Tier& tier) { return tier.health().idle(); });
}

void PrefixCache::Stop() {
  write_behind_.Stop();
  loader_.Stop();
  for (Tier& tier : tiers_) tier.Stop();
}

PrefixCache::Usage PrefixCache::usage() const {
  return {.index = index_.usage(),
          .leases = leases_.usage(),
          .writes = write_behind_.usage(),  // before the tiers', so that no chunk is in neither
          .tiers = tiers_.reports(),
          .host_only_stages = tiers_.host_only_stages(),
          .asked_tokens = asked_tokens_,
          .hit_tokens = hit_tokens_,
          .disk_hit_tokens = disk_hit_tokens_,
          .stored_tokens = stored_tokens_,
          .dropped_tokens = dropped_tokens_,
          .abandoned_tokens = abandoned_tokens_,
          .retrieved_tokens = retrieved_tokens_,
          .failed_tokens = failed_tokens_,
          .stored_bytes = stored_bytes_,
          .retrieved_bytes = retrieved_bytes_};
}

}  // namespace kvdepot
