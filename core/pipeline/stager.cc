#include "core/pipeline/stager.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/base/process.h"

namespace kvdepot {

// One retrieve's slices, in a ring: copied_ <= arrived_ <= staged_ <= copied_ + kRingSlices.
class Stager::Stream final : public Feed,
                             public ReadSink,
                             public std::enable_shared_from_this<Stream> {
 public:
  Stream(Stager& stager, std::vector<Part> parts, const Device& device)
      : stager_(stager), device_(device), parts_(std::move(parts)) {
    for (const Part& part : parts_) steps_ = std::max(steps_, CountSteps({part.layout, 1}));
  }

  uint64_t arrived() const override { return arrived_; }
  bool failed() const override { return failed_; }
  Slice Get(uint64_t number) const override {
    const Place& place = ring_[number % kRingSlices];
    return {.memory = place.memory.get(), .first_byte = RoundDown(place.offset, kIoBlockBytes)};
  }

  void Pace(uint64_t copied, uint32_t released) override {
    std::unique_lock lock(stager_.mutex_);
    if (closed_) return;
    given_back_ = std::max(given_back_, copied);
    NoteArrivals();
    released_ = std::max(released_, std::min(released, steps_));
    stager_.Pump(std::move(lock));
  }

  std::optional<Order> Claim(uint64_t number) override {
    const std::lock_guard lock(stager_.mutex_);
    if (closed_ || failed_) return std::nullopt;
    Place& place = At(number);
    place.reading = true;
    return Order{.chunk = place.source.chunk.get(),
                 .layers = place.layer,
                 .to = place.memory->SpansOf(place.offset % kIoBlockBytes, place.bytes)};
  }

  void Finish(uint64_t number, bool verified) override {
    std::unique_lock lock(stager_.mutex_);
    Place& place = At(number);
    place.reading = false;
    place.arrived = verified;
    if (!verified) failed_ = true;
    NoteArrivals();
    if (!closed_) return;
    Free(place);
    stager_.Pump(std::move(lock));
  }

  void Fail() override { failed_ = true; }

  // The rest need the stager's lock.

  // Whether it has staged one more slice, or failed.
  bool StageNext() {
    if (failed_ || staged_ >= released_ * parts_.size() || staged_ >= copied_ + kRingSlices) {
      return false;
    }
    const auto& [source, pool, layout] = parts_[staged_ % parts_.size()];
    const std::optional<uint32_t> layer = layout->LayerAt(staged_ / parts_.size());
    if (!layer) {
      At(staged_++).arrived = true;
      NoteArrivals();
      return true;
    }
    const uint64_t offset = source.chunk->shape().Offset(pool, *layer);
    const uint64_t bytes = source.chunk->shape().SliceBytes(pool, *layer);
    const uint64_t memory_bytes = (offset % kIoBlockBytes) + bytes;
    if (!TakePages(*source.tier, HostPool::PagesFor(memory_bytes))) {
      if (!source.tier->serving()) failed_ = true;  // it may never give its pages back
      if (overdue_ == Deadline::max()) overdue_ = Clock::now() + stager_.tiers_.timeout();
      return failed_;
    }
    overdue_ = Deadline::max();
    At(staged_) = {.source = source,
                   .layer = {.pool = pool, .begin = *layer, .end = *layer + 1},
                   .memory = stager_.pool_.AllocateStaging(memory_bytes),
                   .offset = offset,
                   .bytes = bytes};
    const ReadQueue::Read read{.sink = shared_from_this(), .number = staged_++};
    if (!source.tier->reads().Add(this, ReadQueue::Urgency::kAwaited, {&read, 1})) failed_ = true;
    return true;
  }

  // When it will have waited too long for pages.
  Deadline overdue() const { return failed_ ? Deadline::max() : overdue_; }

  void Close() {
    closed_ = true;
    for (uint64_t number = copied_; number < staged_; ++number) {
      if (!At(number).reading) Free(At(number));
    }
    parts_.clear();
  }

 private:
  static constexpr uint64_t kRingSlices = 512;

  struct Place {
    Saved source = {};
    LayerRange layer = {};
    std::shared_ptr<Extent> memory = {};
    // Of the slice in its extent.
    uint64_t offset = 0;
    uint64_t bytes = 0;
    bool reading = false;
    bool arrived = false;
  };

  Place& At(uint64_t number) { return ring_[number % kRingSlices]; }

  void NoteArrivals() {
    if (closed_) return;
    while (arrived_ < staged_ && At(arrived_).arrived) ++arrived_;
    // A retrieve does not wait for the numbers that have no layer, and so can be ahead.
    for (; copied_ < std::min<uint64_t>(given_back_, arrived_); ++copied_) Free(At(copied_));
  }

  bool TakePages(const Tier& tier, uint64_t pages) {
    uint64_t& of_tier = stager_.pages_of_tier_[&tier];
    uint64_t& of_device = stager_.pages_of_device_[{&tier, &device_}];
    if (of_tier + pages > stager_.share_pages_) return false;
    if (of_device > 0 && of_device + pages > stager_.share_pages_ / 2) return false;
    of_tier += pages;
    of_device += pages;
    return true;
  }

  void Free(Place& place) {
    if (place.memory) {
      stager_.pages_of_tier_[place.source.tier] -= place.memory->pages();
      stager_.pages_of_device_[{place.source.tier, &device_}] -= place.memory->pages();
    }
    place = {};
  }

  Stager& stager_;
  const Device& device_;
  std::vector<Part> parts_;
  uint32_t steps_ = 0;
  std::array<Place, kRingSlices> ring_;
  uint64_t given_back_ = 0;
  uint64_t copied_ = 0;
  std::atomic<uint64_t> arrived_ = 0;
  uint64_t staged_ = 0;
  uint32_t released_ = 0;
  std::atomic<bool> failed_ = false;
  Deadline overdue_ = Deadline::max();
  bool closed_ = false;
};

Stager::Stager(HostPool& pool, Tiers& tiers, std::function<void()> wake)
    : pool_(pool),
      tiers_(tiers),
      wake_(std::move(wake)),
      share_pages_(pool.staging_pages() / std::max<size_t>(tiers.size(), 1)),
      watchdog_([this](const std::stop_token& stop) { FailTheStarved(stop); }) {}

std::shared_ptr<Feed> Stager::Open(std::vector<Part> parts, const Device& device) {
  auto stream = std::make_shared<Stream>(*this, std::move(parts), device);
  const std::lock_guard lock(mutex_);
  streams_.push_front(stream);
  opened_.notify_one();
  return stream;
}

void Stager::Close(Feed& feed) {
  auto& stream = static_cast<Stream&>(feed);
  std::unique_lock lock(mutex_);
  stream.Close();
  streams_.remove_if([&](const std::shared_ptr<Stream>& open) { return open.get() == &stream; });
  for (Tier& tier : tiers_) tier.reads().Cancel(&stream);
  Pump(std::move(lock));
}

void Stager::Pump(std::unique_lock<std::mutex> lock) {
  bool news = false;
  for (auto next = streams_.begin(); next != streams_.end();) {
    Stream& stream = **next;
    const uint64_t arrived = stream.arrived();
    if (!stream.StageNext()) {
      ++next;
      continue;
    }
    news |= stream.failed() || stream.arrived() != arrived;
    // To the back, where this loop comes to it again.
    const auto served = next++;
    streams_.splice(streams_.end(), streams_, served);
    if (next == streams_.end()) next = served;
  }
  lock.unlock();
  if (news) wake_();
}

void Stager::FailTheStarved(const std::stop_token& stop) {
  NameThisThread("watch staging");
  std::unique_lock lock(mutex_);
  while (opened_.wait(lock, stop, [&] { return !streams_.empty(); }) && !stop.stop_requested()) {
    const Clock::time_point now = Clock::now();
    Deadline next = now + tiers_.timeout();
    for (const std::shared_ptr<Stream>& stream : streams_) {
      next = std::min(next, stream->overdue());
      if (stream->overdue() <= now) stream->Fail();
    }
    opened_.wait_until(lock, stop, next, [] { return false; });
    if (next > now) continue;
    lock.unlock();
    wake_();
    lock.lock();
  }
}

}  // namespace kvdepot
