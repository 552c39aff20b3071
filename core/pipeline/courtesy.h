#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "core/base/basics.h"

namespace kvdepot {

// Lets background work give way to retrieves, with which it shares memory bandwidth, cores and
// drives. It slows that work and never stops it. Thread-safe.
class Courtesy : Immovable {
  struct End {
    void operator()(Courtesy* courtesy) const {
      const std::lock_guard lock(courtesy->mutex_);
      if (--courtesy->retrieves_ == 0) courtesy->none_left_.notify_all();
    }
  };

 public:
  // Stands for a retrieve until it is destroyed.
  using Token = std::unique_ptr<Courtesy, End>;

  Token BeginRetrieve() {
    const std::lock_guard lock(mutex_);
    ++retrieves_;
    return Token(this);
  }

  // Waits while there are retrieves, for at most the time that `bytes` take at 400 MB/s.
  void GiveWay(uint64_t bytes) {
    std::unique_lock lock(mutex_);
    none_left_.wait_for(lock, std::chrono::microseconds(bytes / 400),
                        [this] { return retrieves_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable none_left_;
  uint64_t retrieves_ = 0;
};

}  // namespace kvdepot
