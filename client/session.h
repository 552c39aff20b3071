#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "client/link.h"
#include "client/offer.h"
#include "core/base/basics.h"
#include "core/base/memory_map.h"
#include "core/transfer/counters.h"

namespace kvdepot::client {

class Session;

// One transfer's place in the counter page, which is not used again before the daemon has finished
// with it. Thread-safe.
class CounterSlot : Immovable {
 public:
  CounterSlot(std::shared_ptr<Session> session, uint32_t index, uint32_t serial);
  ~CounterSlot();

  Session& session() const { return *session_; }
  TransferCounters& counters() const;
  uint32_t index() const { return index_; }
  uint32_t serial() const { return serial_; }

  void Release(uint32_t steps) const;
  void Decide(Verdict verdict) const;

  // Ends the transfer here and now, unless the daemon has taken it.
  bool Withdraw() const;

 private:
  const std::shared_ptr<Session> session_;
  const uint32_t index_;
  const uint32_t serial_;
};

// An offer that one run of the daemon has attached, with its counter page. Thread-safe.
class Session : public std::enable_shared_from_this<Session>, Immovable {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(std::shared_ptr<Link> link,
                                                       const Offer& offer, Deadline deadline);

  // Asks the daemon to detach, and waits until Unmapped(). One call at a time.
  absl::Status Detach(Deadline deadline);

  // Whether the daemon has let go of the memory, or has gone.
  bool Unmapped() { return page().state == CounterPage::State::kUnmapped || DaemonIsGone(); }

  // Fresh counters, on offer. Null if too many transfers are in flight.
  std::shared_ptr<CounterSlot> NewSlot();

  Link& link() const { return *link_; }
  uint64_t attachment() const { return stream_->attachment(); }
  CounterPage& page() const { return *reinterpret_cast<CounterPage*>(page_.data()); }

  // Whether the daemon has exited and none of its copies can still land. May block briefly.
  bool DaemonIsGone();

 private:
  friend class CounterSlot;

  Session(std::shared_ptr<Link> link, MemoryMap page, std::unique_ptr<Link::AttachStream> stream,
          bool on_gpu);

  const std::shared_ptr<Link> link_;
  const MemoryMap page_;
  const std::unique_ptr<Link::AttachStream> stream_;
  const bool on_gpu_;
  std::once_flag waited_out_copies_;

  std::mutex mutex_;
  uint32_t next_serial_ = 1;
  uint32_t never_used_ = 0;        // the first index that has not been handed out yet
  std::vector<uint32_t> unowned_;  // indices whose slots are gone; each is free once it has ended
};

}  // namespace kvdepot::client
