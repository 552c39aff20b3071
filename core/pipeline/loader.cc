#include "core/pipeline/loader.h"

#include <algorithm>

namespace kvdepot {
namespace {

bool IsBeingRead(const Hold::Entry& entry) {
  return entry.fill && entry.fill->state() == Fill::State::kReading;
}

// In the order of the steps, and within a step in that of the prompt. A lookup has no `families`
// to tell the steps, and goes by layers.
std::vector<ReadQueue::Read> ReadsFrom(const Tier& tier, std::span<const Hold::Entry> entries,
                                       std::span<const Family> families) {
  std::vector<std::vector<ReadQueue::Read>> by_step;
  for (const Hold::Entry& entry : entries) {
    if (!IsBeingRead(entry) || &entry.fill->tier() != &tier) continue;
    for (uint64_t number = 0; number < entry.fill->reads(); ++number) {
      const LayerRange layers = entry.fill->LayersOf(number);
      const uint32_t step = families.empty()
                                ? layers.begin
                                : families[entry.family].pools[layers.pool].StepOf(layers.begin);
      if (step >= by_step.size()) by_step.resize(step + 1);
      by_step[step].push_back({.sink = entry.fill, .number = number});
    }
  }
  std::vector<ReadQueue::Read> reads;
  for (std::vector<ReadQueue::Read>& step : by_step) {
    for (ReadQueue::Read& read : step) read.follows = !reads.empty();
    std::ranges::move(step, std::back_inserter(reads));
  }
  return reads;
}

}  // namespace

Loader::Load::~Load() {
  for (Tier& tier : loader_.tiers_) tier.reads().Cancel(this);
  if (feed_) loader_.stager_.Close(*feed_);
}

std::unique_ptr<Loader::Load> Loader::ReadAhead(std::span<const Hold::Entry> entries) {
  return Queue(entries, {}, ReadQueue::Urgency::kAhead);
}

std::unique_ptr<Loader::Load> Loader::ReadNow(std::span<const Hold::Entry> entries,
                                              std::span<const Family> families,
                                              const Device& device) {
  std::unique_ptr<Load> load = Queue(entries, families, ReadQueue::Urgency::kAwaited);
  std::vector<Stager::Part> staged;
  for (uint32_t family = 0; family < families.size(); ++family) {
    const std::vector<PoolLayout>& pools = families[family].pools;
    for (uint32_t pool = 0; pool < pools.size(); ++pool) {
      for (const Hold::Entry& entry : entries) {
        if (entry.chunk != nullptr || entry.family != family) continue;
        staged.push_back({.source = entry.saved, .pool = pool, .layout = &pools[pool]});
      }
    }
  }
  if (staged.empty()) return load;
  if (!load) load = std::make_unique<Load>(*this);
  load->feed_ = stager_.Open(std::move(staged), device);
  return load;
}

void Loader::Prefetch(Hold hold) {
  bool news = false;
  for (const Hold::Entry& entry : hold.entries()) {
    news |= entry.fill && entry.fill->MarkPrefetched();
  }
  std::unique_ptr<Load> load = news ? ReadAhead(hold.entries()) : nullptr;
  if (!load) return;
  {
    const std::lock_guard lock(mutex_);
    prefetches_.push_back({.hold = std::move(hold), .load = std::move(load)});
  }
  EndPrefetches();  // its reads may be over already
}

void Loader::NoteReads() {
  wake_();
  EndPrefetches();
}

std::unique_ptr<Loader::Load> Loader::Queue(std::span<const Hold::Entry> entries,
                                            std::span<const Family> families,
                                            ReadQueue::Urgency urgency) {
  if (std::ranges::none_of(entries, IsBeingRead)) return nullptr;
  auto load = std::make_unique<Load>(*this);
  for (Tier& tier : tiers_) {
    const std::vector<ReadQueue::Read> reads = ReadsFrom(tier, entries, families);
    if (reads.empty() || tier.reads().Add(load.get(), urgency, reads)) continue;
    for (const ReadQueue::Read& read : reads) read.sink->Fail();
    NoteReads();
  }
  return load;
}

void Loader::EndPrefetches() {
  std::list<Prefetching> over;  // destroyed after the lock
  const std::lock_guard lock(mutex_);
  while (!prefetches_.empty()) {
    const std::span<const Hold::Entry> entries = prefetches_.front().hold.entries();
    size_t& ended = prefetches_.front().ended;
    while (ended < entries.size() && !IsBeingRead(entries[ended])) ++ended;
    if (ended < entries.size()) return;
    over.splice(over.end(), prefetches_, prefetches_.begin());
  }
}

}  // namespace kvdepot
