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
  const KeySpace& space = attachment.key_space();
  const uint32_t end = RoundDown(
      chain_.wanted_tokens(), attachment.save_unfull_chunk() ? space.cell_size : space.chunk_size);
  const TokenRange tokens{.begin = std::min(RoundUp(spec.skip_tokens, space.cell_size), end),
                          .end = end};
  const std::span<const Family> families = attachment.families();
  for (uint32_t number = 0; number < families.size(); ++number) {
    const Family& family = families[number];
    Share& share = shares_.emplace_back(Reserve(number, tokens, spec));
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
    AddParts(reservation.fresh, families, number, {.begin = share.first_token, .end = end}, spec,
             plan);
    const uint32_t begin = std::max(reservation.fresh.front().tokens.begin, share.first_token);
    copied_ = {.begin = copied_.empty() ? begin : std::min(copied_.begin, begin),
               .end = std::max(copied_.end, reservation.fresh.back().tokens.end)};
  }
}

PendingStore::Share PendingStore::Reserve(uint32_t number, TokenRange tokens,
                                          const TransferSpec& spec) {
  const KeySpace& space = attachment_.key_space();
  const Family& family = attachment_.families()[number];
  std::vector<TokenRange> chunks;
  if (family.need.kind == Need::Kind::kState) {
    for (uint32_t end = tokens.begin + space.cell_size; end <= tokens.end; end += space.cell_size) {
      const TokenRange block = family.need.Before(end);
      if (GivenFrom(family, block, spec) == block.begin) chunks.push_back(block);
    }
  } else {
    tokens.begin = RoundUp(GivenFrom(family, tokens, spec), space.cell_size);
    chunks = ChunksUpTo(tokens.end, space.chunk_size);
  }
  return {.reservation = index_.Reserve({.chain = chain_.Marked(space.families[number].mark),
                                         .chunks = chunks,
                                         .first_token = tokens.begin,
                                         .model = TagOfModel(attachment_.model()),
                                         .family = family,
                                         .family_number = number,
                                         .replica = attachment_.replica()}),
          .first_token = tokens.begin};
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
    write_behind.Add(share.reservation.hold.entries(), family.pools);
  }
  // This match lets go after the reservations do, so the whole prefix ends up in order of use, with
  // any chunks that other stores have added to it meanwhile.
  const Hold held = index_.Match(attachment_.key_space(), chain_);
  shares_.clear();
  committed.held_tokens = held.tokens();
  return committed;
}

}  // namespace kvdepot
