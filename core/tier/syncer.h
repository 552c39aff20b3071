#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/base/patience.h"

namespace kvdepot {

// Syncs one tier on a thread of its own, so that many changes share one sync, and so that whoever
// waits for it can give up. One that fails is tried again, less and less often. Thread-safe.
class Syncer : Immovable {
 public:
  // `sync` is as Backend::Sync().
  explicit Syncer(std::function<absl::Status(bool last)> sync);

  // A sync will begin within a tenth of a second.
  void Soon();

  // A sync begins as soon as it can. Returns a ticket for Await().
  uint64_t Now(bool last);
  absl::Status Await(uint64_t ticket, const Patience& patience);

  void Stop() { thread_ = {}; }

 private:
  void Run(const std::stop_token& stop);

  const std::function<absl::Status(bool)> sync_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Deadline> due_;
  bool last_ = false;
  uint64_t begun_ = 0;
  uint64_t ended_ = 0;
  absl::Status status_;  // of the latest, which covers all that the earlier ones were to do
  std::jthread thread_;
};

}  // namespace kvdepot
