#include "core/tier/syncer.h"

#include <utility>

#include "core/base/process.h"

namespace kvdepot {

Syncer::Syncer(std::function<absl::Status(bool)> sync)
    : sync_(std::move(sync)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Syncer::Soon() {
  const std::lock_guard lock(mutex_);
  if (due_) return;
  due_ = Clock::now() + std::chrono::milliseconds(100);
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
  NameThisThread("sync tier");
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
    status_ = std::move(status);
    ++ended_;
    changed_.notify_all();
  }
}

}  // namespace kvdepot
