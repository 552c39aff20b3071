#pragma once

#include <algorithm>
#include <functional>

#include "core/base/basics.h"

namespace kvdepot {

// How long to wait for something that may never come.
struct Patience {
  Deadline deadline;
  // Asked now and then. True once nobody cares any more.
  std::function<bool()> abandoned = {};

  // Whether `done` has come true.
  template <typename Condition, typename Lock, typename Done>
  bool Wait(Condition& changed, Lock& lock, Done done) const {
    constexpr auto kInterval = std::chrono::milliseconds(50);
    while (!done()) {
      if (Clock::now() >= deadline || (abandoned && abandoned())) return false;
      changed.wait_until(lock, std::min(deadline, Clock::now() + kInterval), done);
    }
    return true;
  }
};

}  // namespace kvdepot
