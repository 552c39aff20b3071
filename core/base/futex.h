// Sleeping on a word of memory, which may be shared between processes.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <ctime>
#include <optional>

#include "core/base/basics.h"

namespace kvdepot {

// Sleeps while `word` holds `seen`, until a wake or the deadline. May return early.
inline void FutexWait(const std::atomic<uint32_t>& word, uint32_t seen,
                      std::optional<Deadline> deadline = std::nullopt) {
  const std::chrono::nanoseconds at = deadline.value_or(Deadline()).time_since_epoch();
  const timespec until{.tv_sec = at.count() / std::nano::den,
                       .tv_nsec = at.count() % std::nano::den};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, seen, deadline ? &until : nullptr, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

inline void FutexWake(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace kvdepot
