// The words that pace a transfer between a worker and the daemon.
//
// The client library keeps them in memory that both processes map, so a layer costs no round trip.
// For other clients the daemon keeps them itself and relays them as stream messages. Either way the
// daemon takes nothing here on trust: whatever is written can harm only that client's transfers.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>

#include "core/base/futex.h"
#include "core/base/limits.h"

namespace kvdepot {

// The worker's last word on a transfer.
enum class Verdict : uint32_t { kNone, kCommit, kCancel };

// The last two are only for transfers by name.
enum class Outcome : uint32_t { kDone, kCancelled, kFailed, kNoRoom, kNotFound };

// Values of TransferCounters::progress, which only rises.
inline constexpr uint32_t kProgressAccepted = 1;
inline constexpr uint32_t kProgressEnded = std::numeric_limits<uint32_t>::max();
constexpr uint32_t ProgressAfter(uint32_t done_steps) { return kProgressAccepted + done_steps; }

struct TransferCounters {
  // Written by the worker.
  //
  // The serial number of the start message while that is on its way. The daemon clears it to take
  // the transfer, the worker to withdraw it, and the first wins. So a worker can end a transfer
  // that a stopped daemon has not yet seen.
  alignas(64) std::atomic<uint32_t> offer = 0;
  // Steps that the daemon may touch.
  std::atomic<uint32_t> released = 0;
  // The progress that the worker is asleep for, or 0.
  std::atomic<uint32_t> awaited = 0;
  std::atomic<Verdict> verdict = Verdict::kNone;
  // Set by the daemon when it goes to sleep for want of a release; the worker then rings.
  std::atomic<uint32_t> parked = 0;

  // Written by the daemon, which never touches the counters after it has ended the transfer.
  alignas(64) std::atomic<uint32_t> progress = 0;
  // From acceptance on: the tokens that are being copied.
  std::atomic<uint32_t> first_token = 0;
  std::atomic<uint32_t> end_token = 0;
  // At the end.
  std::atomic<Outcome> outcome = Outcome::kDone;
  std::atomic<uint32_t> held_tokens = 0;  // the leading tokens in the cache, if done

  // True for just one caller, and only if `serial` is on offer.
  bool TakeOffer(uint32_t serial) {
    return serial != 0 && offer.compare_exchange_strong(serial, 0);
  }

  // The worker's side. Returns whether the daemon needs to be told.
  [[nodiscard]] bool Release(uint32_t steps) {
    uint32_t seen = released;
    while (seen < steps && !released.compare_exchange_weak(seen, steps)) {
    }
    return parked != 0 && parked.exchange(0) != 0;
  }

  // The worker's side. Only the first verdict counts; returns whether this is it.
  bool Decide(Verdict last_word) {
    Verdict none = Verdict::kNone;
    return verdict.compare_exchange_strong(none, last_word);
  }

  // The worker's side. Sleeps until `wanted` is reached or the deadline passes, and returns the
  // progress then.
  uint32_t Await(uint32_t wanted, std::optional<Deadline> deadline) {
    if (const uint32_t seen = progress; seen >= wanted) return seen;
    awaited = wanted;
    uint32_t seen = progress;
    for (; seen < wanted && (!deadline || Clock::now() < *deadline); seen = progress) {
      FutexWait(progress, seen, deadline);
    }
    awaited.compare_exchange_strong(wanted, 0);
    return seen;
  }

  // The daemon's side. Returns whether Wake() must follow.
  [[nodiscard]] bool Advance(uint32_t reached) {
    progress = reached;
    const uint32_t wanted = awaited;
    return wanted != 0 && wanted <= reached;
  }

  void Wake() const { FutexWake(progress); }

  // The daemon's side.
  void End(Outcome how, uint32_t held) {
    outcome = how;
    held_tokens = held;
    progress = kProgressEnded;
    Wake();
  }
};

// The counters of one attachment. Zeroed memory is a valid empty page.
struct CounterPage {
  // Changes whenever the layout or the meaning of the page does.
  static constexpr uint32_t kVersion = 1;

  // Raised by the worker to make the daemon look at its transfers.
  alignas(64) std::atomic<uint32_t> doorbell = 0;
  // Written by the daemon. Past kAttached it takes no more offers.
  enum class State : uint32_t { kAttached, kClosing, kUnmapped };
  std::atomic<State> state = State::kAttached;
  std::array<TransferCounters, kMaxTransfers> transfers;

  void Ring() {
    ++doorbell;
    FutexWake(doorbell);
  }
};

}  // namespace kvdepot
