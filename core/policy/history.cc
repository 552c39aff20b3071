#include "core/policy/history.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace kvdepot {
namespace {

// For so many later requests, a call for the same prompt can still belong to the same request.
constexpr Tick kRequestTicks = 64;

// The memory forgets keys one by one. So many unknown ones in a row end what is known of a prompt.
constexpr size_t kLongestHole = 3;

uint32_t Capped(Group::Trait trait, uint64_t level) {
  return static_cast<uint32_t>(std::min<uint64_t>(level, Group::kLevels[trait] - 1));
}

// 1, 2, 3, 4, up to 8, up to 16, more.
uint32_t UsesLevel(uint32_t uses) {
  return Capped(Group::kUses, uses <= 4 ? uses - 1 : std::bit_width(uses - 1) + 1);
}

// 0, then a level for each power of 4.
uint32_t LevelOf(Group::Trait trait, uint64_t value) {
  return Capped(trait, (std::bit_width(value) + 1) / 2);
}

}  // namespace

void History::set_limit(uint64_t chunks) {
  memory_.set_limit(chunks);
  most_cohorts_ = chunks / 3;
}

History::Seen History::Note(Call call, Sighting prompt) {
  Parts parts = Recall(prompt.keys);
  const Cohort last = LastKnown(parts);
  const bool known = parts.back().serial != KeyMemory::kNone;
  const bool in_flight = last.asked && now_ - last.seen < kRequestTicks;
  const bool store = call == Call::kStore;
  const bool reused = !store && (!known || !in_flight || last.served);

  Seen seen = Regroup(parts, reused);
  seen.begins = reused || (!known && !last.asked);
  seen.was_asked = reused || in_flight;
  if (reused) CountReuses(parts);
  if (reused || !known) Advance();
  // The wait starts anew at a store, as it does in the tiers: decoding may have taken long.
  if (reused || !known || (store && last.seen != now_)) {
    for (Part& part : parts) {
      part.next.asked = reused || last.asked;
      part.next.served = call != Call::kLookup;
    }
    Move(prompt, parts);
  } else if (call != Call::kLookup) {
    for (const Part& part : parts) At(part.serial).served = true;
  }
  return seen;
}

History::Seen History::Peek(Sighting prompt) const {
  Parts parts = Recall(prompt.keys);
  return Regroup(parts, /*reused=*/false);
}

// Only the last part can be new.
History::Parts History::Recall(std::span<const uint64_t> keys) const {
  for (const uint64_t key : keys) memory_.Prefetch(key);
  Parts parts;
  const auto chunks = static_cast<uint32_t>(keys.size());
  uint32_t known = 0;
  for (uint32_t i = 0; i < chunks && i <= known + kLongestHole; ++i) {
    const uint32_t serial = memory_.Find(keys[i]);
    if (!Remembers(serial)) continue;
    if (parts.empty() || parts.back().serial != serial)
      parts.push_back({.chunks = 0, .serial = serial});
    parts.back().chunks += i + 1 - known;
    known = i + 1;
  }
  if (known < chunks) parts.push_back({.chunks = chunks - known, .serial = KeyMemory::kNone});
  return parts;
}

History::Cohort History::LastKnown(const Parts& parts) const {
  for (const Part& part : parts | std::views::reverse) {
    if (part.serial != KeyMemory::kNone) return At(part.serial);
  }
  return {.seen = now_};
}

History::Seen History::Regroup(Parts& parts, bool reused) const {
  const Part& end = parts.back();
  const uint32_t novelty =
      LevelOf(Group::kNovelty, end.serial == KeyMemory::kNone ? end.chunks : 0);
  Seen seen;
  Cohort before;
  for (Part& part : parts) {
    const bool is_new = part.serial == KeyMemory::kNone;
    if (!is_new) before = At(part.serial);
    const uint32_t pause = LevelOf(Group::kPause, uint64_t{now_ - before.seen} + 1);
    // What carries on from one request's own chunks is its decoded tokens, or its conversation's
    // next turn, which has the same pace. What branches off shared chunks has no pace yet.
    const bool carries_on = before.uses == 1;
    if (!reused && (!is_new || (carries_on && before.asked))) {
      part.next = {.group = before.group, .uses = before.uses};
    } else if (is_new) {
      part.next = {.group = Group(0, novelty, carries_on ? pause : 0), .uses = 1};
    } else {
      const auto uses = static_cast<uint8_t>(std::min(before.uses + 1, UINT8_MAX));
      part.next = {.group = Group(UsesLevel(uses), novelty, pause), .uses = uses};
    }
    seen.groups.insert(seen.groups.end(), part.chunks, part.next.group);
  }
  return seen;
}

void History::CountReuses(const Parts& parts) {
  drift_.CountRequest();
  for (const Part& part : parts) {
    if (part.serial == KeyMemory::kNone) {
      drift_.CountNew(part.chunks);
      continue;
    }
    const Cohort& cohort = At(part.serial);
    const uint32_t band = Age(now_ - cohort.seen).band;
    table_.CountReuse(cohort.group, band, std::min(part.chunks, cohort.waiting));
    drift_.CountReuse(band, part.chunks);
  }
}

void History::Advance() {
  table_.Advance();
  ++now_;
  for (uint32_t band = 0; band < bands_ && band + 1 < kBands; ++band) {
    uint32_t& serial = leaving_[band];
    if (serial - oldest_ > cohorts_.size()) serial = oldest_;
    for (; serial != next_serial() && now_ - At(serial).seen >= BandStart(band + 1); ++serial) {
      if (band + 1 == bands_) leaving_[bands_++] = serial;
      const Cohort& cohort = At(serial);
      if (cohort.waiting == 0) continue;
      table_.Leave(cohort.group, band, cohort.waiting);
      table_.Enter(cohort.group, band + 1, cohort.waiting);
    }
  }
}

void History::Move(Sighting prompt, const Parts& parts) {
  std::span<const uint64_t> keys = prompt.keys;
  for (const Part& part : parts) {
    // A longer prompt uses an unfull chunk without having its key, which would pass for no use.
    const uint32_t unmeasured = prompt.last_is_unfull && &part == &parts.back() ? 1 : 0;
    Join(keys.first(part.chunks - unmeasured), part.next, /*measured=*/true);
    Join(keys.subspan(part.chunks - unmeasured, unmeasured), part.next, part.next.uses > 1);
    keys = keys.subspan(part.chunks);
  }
  for (; cohorts_.size() > most_cohorts_; cohorts_.pop_front(), ++oldest_) {
    Release(oldest_, UINT32_MAX);
  }
}

void History::Join(std::span<const uint64_t> keys, Cohort cohort, bool measured) {
  if (keys.empty()) return;
  cohort.seen = now_;
  if (next_serial() == KeyMemory::kNone) cohorts_.push_back(cohort);
  const uint32_t serial = next_serial();
  cohort.waiting = measured ? static_cast<uint32_t>(keys.size()) : 0;
  table_.Enter(cohort.group, 0, cohort.waiting);
  cohorts_.push_back(cohort);
  for (const uint64_t key : keys) Release(memory_.Put(key, serial), 1);
}

void History::Release(uint32_t serial, uint32_t chunks) {
  if (!Remembers(serial)) return;
  Cohort& cohort = At(serial);
  chunks = std::min(chunks, cohort.waiting);
  if (chunks == 0) return;
  cohort.waiting -= chunks;
  table_.Leave(cohort.group, Age(now_ - cohort.seen).band, chunks);
}

}  // namespace kvdepot
