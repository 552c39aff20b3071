#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/transfer/counters.h"
#include "cuda/worker.h"

namespace kvdepot::client {

class Cache;
class CounterSlot;

inline constexpr uint32_t kAllLayers = std::numeric_limits<uint32_t>::max();

// A store or a retrieve that is under way. Thread-safe.
//
// Trouble with the daemon is not an error: the transfer ends with nothing copied. The errors of a
// wait are
//   DeadlineExceeded  only for a retrieve. It has NOT ended, and the daemon may still write its
//                     slots. Keep them out of use, and wait again.
//   Cancelled         Options::interrupted said so. The transfer carries on.
//   ResourceExhausted only from Wait() on a store by name that had no room. It has ended.
//   NotFound          only from Wait() on a retrieve by an unknown name. It has ended.
// A wait with no timeout has Options::transfer_timeout. A store that runs out of time is abandoned.
class Transfer : Immovable {
 public:
  struct Result {
    // The tokens that a retrieve has put in place, or that a store has copied.
    TokenRange copied = {};
    // The prompt's leading tokens that the cache holds. 0 if the transfer did not go through.
    uint32_t held_tokens = 0;
  };

  // Cancels it. For a retrieve, waits for the end however long that takes, unless the latest wait
  // said DeadlineExceeded.
  ~Transfer();

  Direction direction() const { return direction_; }
  uint32_t layers() const;
  // The leading layers that have landed. 0 once it has failed.
  uint32_t LayersDone() const;

  // Lets the daemon touch the first `layers`: on a GPU, once the work now on `stream` has finished.
  // Does not block.
  absl::Status Release(uint32_t layers, cuda::StreamHandle stream = 0);

  // The tokens that the daemon has set out to copy. Empty if the transfer has failed.
  absl::StatusOr<TokenRange> WaitForAccept(std::optional<Duration> timeout = std::nullopt);

  // Waits until the first `layers` have landed. False if the transfer has failed.
  absl::StatusOr<bool> WaitForLayers(uint32_t layers,
                                     std::optional<Duration> timeout = std::nullopt);

  // Waits for the end. A store becomes visible only through this or Poll(): they vouch that its
  // slots have not changed since they were released.
  absl::StatusOr<Result> Wait(std::optional<Duration> timeout = std::nullopt);

  // Whether it has ended. Does not wait.
  absl::StatusOr<bool> Poll();

  // Ends it early. A store's slots are free at once; a retrieve's, when this returns OK.
  absl::Status Cancel(std::optional<Duration> timeout = std::nullopt);

 private:
  friend class Cache;

  // With no slot, it has ended with nothing copied.
  Transfer(std::shared_ptr<Cache> cache, Direction direction, std::shared_ptr<CounterSlot> slot,
           bool of_pages);

  // Null once the transfer has ended.
  std::shared_ptr<CounterSlot> slot() const;
  Result result() const;

  // Returns once progress has reached `wanted` or the transfer has ended.
  absl::Status Await(uint32_t wanted, std::optional<Duration> timeout, Clock::time_point began);
  // Notes the end if it has come, by whichever way. `idle` allows a system call to find out.
  bool NoteEnd(const CounterSlot& slot, bool idle);
  // Ends what can be ended without the daemon, if that has stopped answering.
  void GiveUpIfStalled(const CounterSlot& slot);
  void RequestCancel(const CounterSlot& slot);
  void End(Outcome outcome, Result result);

  const std::shared_ptr<Cache> cache_;
  const Direction direction_;
  const bool of_pages_;
  const Deadline accept_by_;
  std::atomic<bool> reported_slots_held_ = false;  // by the latest wait

  mutable std::mutex mutex_;
  std::shared_ptr<CounterSlot> slot_;
  Outcome outcome_ = Outcome::kFailed;
  Result result_;
};

}  // namespace kvdepot::client
