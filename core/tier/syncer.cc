#include "core/tier/syncer.h"

#include <algorithm>
#include <utility>

#include "core/base/process.h"

namespace kvdepot {

Syncer::Syncer(std::function<absl::Status(bool)> sync)
    : sync_(std::move(sync)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Syncer::Soon() {
  const std::lock_guard lock(mutex_);
  const Deadline due = Clock::now() + std::chrono::milliseconds(100);
  if (due_ && *due_ <= due) return;
  due_ = due;
  changed_.notify_all();
}

uint64_t Syncer::Now(bool last) {
  const std::lock_guard lock(mutex_);
  due_ = Clock::now();
  last_ |= last;
  changed_.notify_all();
  return begun_ + 1;
}

absl::Status Syncer::Await(uint64_t ticket, const Patience& patience) {
  std::unique_lock lock(mutex_);
  if (patience.Wait(changed_, lock, [&] { return ended_ >= ticket; })) return status_;
  return absl::DeadlineExceededError("it did not answer in time");
}

void Syncer::Run(const std::stop_token& stop) {
  constexpr auto kFirstRetry = std::chrono::milliseconds(250);
  constexpr auto kLastRetry = std::chrono::minutes(1);
  NameThisThread("sync tier");
  Duration pause = {};
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return due_.has_value(); })) {
    const Deadline due = due_.value_or(Deadline());
    changed_.wait_until(lock, stop, due, [&] { return due_ < due; });
    if (stop.stop_requested()) return;
    due_.reset();
    ++begun_;
    const bool last = std::exchange(last_, false);
    lock.unlock();
    absl::Status status = sync_(last);
    lock.lock();
    pause = status.ok() ? Duration() : std::clamp<Duration>(2 * pause, kFirstRetry, kLastRetry);
    if (!status.ok() && !due_) due_ = Clock::now() + pause;
    status_ = std::move(status);
    ++ended_;
    changed_.notify_all();
  }
}

}  // namespace kvdepot
