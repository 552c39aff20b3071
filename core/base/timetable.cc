#include "core/base/timetable.h"

#include "core/base/process.h"

namespace kvdepot {

Timetable::Timetable(const char* thread_name, std::mutex& mutex, std::function<void(uint64_t)> due)
    : mutex_(mutex), due_(std::move(due)), thread_([=, this](const std::stop_token& stop) {
        NameThisThread(thread_name);
        Run(stop);
      }) {}

void Timetable::Add(Deadline time, uint64_t id) {
  entries_.emplace(time, id);
  if (time >= alarm_) return;
  alarm_ = time;
  sooner_.notify_one();
}

void Timetable::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Deadline now = Clock::now();
    while (!entries_.empty() && entries_.begin()->first <= now) due_(entries_.begin()->second);
    const Deadline alarm = alarm_ = entries_.empty() ? Deadline::max() : entries_.begin()->first;
    sooner_.wait_until(lock, stop, alarm, [&] { return alarm_ < alarm; });
  }
}

}  // namespace kvdepot
