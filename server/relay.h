#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "core/cache/depot.h"
#include "kvdepot/v1/depot.pb.h"

namespace kvdepot::server {

// Works the counters of one transfer for a client that has no counter page: its messages go into
// them, and their changes come out as messages. So the copy path has one kind of client.
class Relay : Immovable {
 public:
  // Called on a thread of the relay's own, so a client that does not read holds up no copy.
  using Send = std::function<void(const v1::TransferResponse&)>;

  static absl::StatusOr<std::unique_ptr<Relay>> Start(Depot& depot,
                                                      std::shared_ptr<Attachment> attachment,
                                                      const v1::Start& start, Direction direction,
                                                      Send send);

  // Cancels the transfer unless it has a verdict, and waits until its end has been sent.
  ~Relay();

  // Any request but a start.
  absl::Status Apply(const v1::TransferRequest& request);

  // The client will send no more. Waits for the end if that can still come without it.
  void LetFinish();

  bool ended() const { return counters_->progress == kProgressEnded; }

 private:
  Relay(std::shared_ptr<Attachment> attachment, std::shared_ptr<TransferCounters> counters,
        Direction direction, Send send);
  void Decide(Verdict verdict);
  void Report(const Send& send);

  const std::shared_ptr<Attachment> attachment_;
  const std::shared_ptr<TransferCounters> counters_;
  const Direction direction_;
  const uint32_t steps_;
  std::jthread reporter_;
};

}  // namespace kvdepot::server
