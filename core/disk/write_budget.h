#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace kvdepot::disk {

// What had been written and not yet made up for, at a time.
struct Wear {
  uint64_t bytes = 0;
  uint64_t unix_seconds = 0;
};

// Holds writes to an average of so many bytes a day. A day's worth may go at once, and comes back
// evenly over the next. It runs on the calendar's clock, so that it can outlast a restart.
//
// Not thread-safe.
class WriteBudget {
 public:
  // With 0 bytes a day there is no limit.
  WriteBudget(uint64_t bytes_a_day, Wear wear)
      : bytes_a_day_(bytes_a_day),
        wear_{.bytes = std::min(wear.bytes, bytes_a_day), .unix_seconds = wear.unix_seconds} {}

  static uint64_t Now() {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::seconds(1);
  }

  bool limited() const { return bytes_a_day_ > 0; }
  Wear wear() const { return wear_; }

  uint64_t Left(uint64_t now) const {
    return limited() ? bytes_a_day_ - std::min(OwedAt(now), bytes_a_day_) : UINT64_MAX;
  }

  void Spend(uint64_t bytes, uint64_t now) {
    wear_ = {.bytes = OwedAt(now) + bytes, .unix_seconds = now};
  }

 private:
  uint64_t OwedAt(uint64_t now) const {
    constexpr uint64_t kDay = 24 * 60 * 60;
    // A clock that was set back must not shut writes out until it has caught up.
    const uint64_t seconds = std::max(now, wear_.unix_seconds) - std::min(now, wear_.unix_seconds);
    const auto repaid = static_cast<uint64_t>(static_cast<double>(bytes_a_day_) *
                                              static_cast<double>(std::min(seconds, kDay)) / kDay);
    return wear_.bytes - std::min(wear_.bytes, repaid);
  }

  uint64_t bytes_a_day_;
  Wear wear_;
};

}  // namespace kvdepot::disk
