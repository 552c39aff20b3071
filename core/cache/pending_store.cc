#include "core/cache/pending_store.h"

#include <algorithm>
#include <utility>

#include "core/cache/parts.h"

namespace kvdepot {
namespace {

// Fills the skipped tokens at the start of a store's first chunk from the chunk that holds them.
// If that could not be read, the store does without its first chunk. Returns the tokens so lost.
uint32_t CopySeed(Reservation& reservation, uint32_t first_token, const Family& family) {
  const Hold::Entry& seed = *std::exchange(reservation.seed, nullptr);
  const TokenRange tokens = reservation.fresh.front().tokens;
  if (!Fits(seed, family) || (seed.fill && seed.fill->state() != Fill::State::kDone)) {
    reservation.fresh.erase(reservation.fresh.begin());
    return tokens.end - first_token;
  }
  for (size_t pool = 0; pool < family.pools.size(); ++pool) {
    CopyLeadingTokens(family.pools[pool], first_token - tokens.begin, *seed.chunk->extents[pool],
                      seed.tokens.size(), *reservation.fresh.front().chunk->extents[pool],
                      tokens.size());
  }
  return 0;
}

}  // namespace

PendingStore::PendingStore(PrefixIndex& index, Loader& loader, const Attachment& attachment,
                           const TransferSpec& spec, Plan& plan)
    : index_(index), attachment_(attachment), chain_(attachment.key_space(), spec.prompt) {
  const std::span<const Family> families = attachment.families();
  std::vector<PrefixIndex::Wanted> wanted;
  wanted.reserve(families.size());
  for (uint32_t number = 0; number < families.size(); ++number)
    wanted.push_back(WantedOf(number, spec));
  std::vector<Reservation> reservations = index.Reserve(wanted);

  for (uint32_t number = 0; number < families.size(); ++number) {
    const Family& family = families[number];
    Share& share = shares_.emplace_back(Share{.reservation = std::move(reservations[number]),
                                              .first_token = wanted[number].first_token});
    Reservation& reservation = share.reservation;
    if (const Hold::Entry* seed = reservation.seed; seed && seed->fill && Fits(*seed, family)) {
      share.seed_load = loader.ReadNow({seed, 1}, families, attachment.device());
      for (size_t pool = 0; pool < family.pools.size(); ++pool) {
        plan.EndAfter(family.numbers[pool], seed->chunk->extents[pool]);
      }
    } else if (seed != nullptr) {
      reservation.dropped_tokens += CopySeed(reservation, share.first_token, family);
    }
    if (reservation.fresh.empty()) continue;
    AddParts(reservation.fresh, families, number, {.begin = share.first_token, .end = UINT32_MAX},
             spec, plan);
    const uint32_t begin = std::max(reservation.fresh.front().tokens.begin, share.first_token);
    copied_ = {.begin = copied_.empty() ? begin : std::min(copied_.begin, begin),
               .end = std::max(copied_.end, reservation.fresh.back().tokens.end)};
  }
}

PrefixIndex::Wanted PendingStore::WantedOf(uint32_t number, const TransferSpec& spec) const {
  const KeySpace& space = attachment_.key_space();
  const Family& family = attachment_.families()[number];
  const uint32_t cell = CommonCellSize(family.pools);
  // A window's unfull chunk is always kept: its slots may be gone before the chunk is full.
  const bool unfull = attachment_.save_unfull_chunk() || family.need.kind == Need::Kind::kWindow;
  const uint32_t end = RoundDown(chain_.wanted_tokens(), unfull ? cell : space.chunk_size);
  PrefixIndex::Wanted wanted{.chain = chain_.Marked(space.families[number].mark),
                             .chunks = {},
                             .first_token = std::min(RoundUp(spec.skip_tokens, cell), end),
                             .model = TagOfModel(attachment_.model()),
                             .family = family,
                             .family_number = number,
                             .replica = attachment_.replica()};
  if (family.need.kind != Need::Kind::kState) {
    wanted.first_token = RoundUp(GivenFrom(family, {wanted.first_token, end}, spec), cell);
    wanted.chunks = ChunksUpTo(end, space.chunk_size);
    return wanted;
  }
  // The hit that there is must not be evicted for one that may not fit.
  const uint32_t held = index_.Match(space, chain_).tokens();
  for (uint32_t after = space.cell_size; after <= end; after += space.cell_size) {
    const TokenRange block = family.need.Before(after);
    const bool given =
        block.begin >= wanted.first_token && GivenFrom(family, block, spec) == block.begin;
    if (given || after == held) wanted.chunks.push_back(block);
    if (!given && after == held) wanted.slotless_end = after;
  }
  return wanted;
}

uint64_t PendingStore::fresh_tokens() const {
  uint64_t tokens = 0;
  for (const Share& share : shares_) {
    for (const Hold::Entry& entry : share.reservation.fresh) tokens += entry.tokens.size();
  }
  return tokens;
}

uint64_t PendingStore::dropped_tokens() const {
  uint64_t tokens = 0;
  for (const Share& share : shares_) tokens += share.reservation.dropped_tokens;
  return tokens;
}

PendingStore::Committed PendingStore::Commit(WriteBehind& write_behind) {
  Committed committed;
  for (size_t number = 0; number < shares_.size(); ++number) {
    const Family& family = attachment_.families()[number];
    Share& share = shares_[number];
    if (share.reservation.seed != nullptr) {
      committed.dropped_tokens += CopySeed(share.reservation, share.first_token, family);
    }
    committed.stored_tokens += index_.Commit(share.reservation);
    write_behind.Add(share.reservation.hold.entries(), family);
  }
  // This match lets go after the reservations do, so the whole prefix ends up in order of use, with
  // any chunks that other stores have added to it meanwhile.
  const Hold held = index_.Match(attachment_.key_space(), chain_);
  shares_.clear();
  committed.held_tokens = held.tokens();
  return committed;
}

}  // namespace kvdepot
