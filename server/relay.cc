#include "server/relay.h"

#include "core/base/process.h"
#include "core/base/status.h"
#include "server/wire.h"

namespace kvdepot::server {
namespace {

v1::Ended::Outcome ToWire(Outcome outcome) {
  switch (outcome) {
    case Outcome::kDone:
      return v1::Ended::DONE;
    case Outcome::kCancelled:
      return v1::Ended::CANCELLED;
    case Outcome::kNoRoom:
      return v1::Ended::NO_ROOM;
    case Outcome::kNotFound:
      return v1::Ended::NOT_FOUND;
    case Outcome::kFailed:
      break;
  }
  return v1::Ended::FAILED;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Relay>> Relay::Start(Depot& depot,
                                                    std::shared_ptr<Attachment> attachment,
                                                    const v1::Start& start, Direction direction,
                                                    Send send) {
  auto counters = std::make_shared<TransferCounters>();
  counters->released = start.released();
  KVDEPOT_ASSIGN_OR_RETURN(const TransferSpec spec, FromWire(start, direction));
  KVDEPOT_RETURN_IF_ERROR(depot.Start(*attachment, spec, counters));
  return std::unique_ptr<Relay>(
      new Relay(std::move(attachment), std::move(counters), direction, std::move(send)));
}

Relay::Relay(std::shared_ptr<Attachment> attachment, std::shared_ptr<TransferCounters> counters,
             Direction direction, Send send)
    : attachment_(std::move(attachment)),
      counters_(std::move(counters)),
      direction_(direction),
      steps_(CountSteps(attachment_->pools())),
      reporter_([this, send = std::move(send)] { Report(send); }) {}

Relay::~Relay() { Decide(Verdict::kCancel); }

absl::Status Relay::Apply(const v1::TransferRequest& request) {
  if (ended()) return absl::OkStatus();
  if (request.has_released()) {
    if (counters_->Release(request.released())) attachment_->Review();
  } else if (request.has_cancel()) {
    Decide(Verdict::kCancel);
  } else if (request.has_commit()) {
    if (direction_ != Direction::kStore || counters_->progress < ProgressAfter(steps_)) {
      return FailedPrecondition("commit is for a store whose `done` has reached ", steps_);
    }
    Decide(Verdict::kCommit);
  }
  return absl::OkStatus();
}

void Relay::LetFinish() {
  if (direction_ == Direction::kRetrieve && counters_->released >= steps_) reporter_.join();
}

void Relay::Decide(Verdict verdict) {
  if (counters_->Decide(verdict) && !ended()) attachment_->Review();
}

void Relay::Report(const Send& send) {
  NameThisThread("relay");
  v1::TransferResponse response;
  const TokenRange tokens{.begin = counters_->first_token, .end = counters_->end_token};
  response.mutable_accepted()->set_begin(tokens.begin);
  response.mutable_accepted()->set_end(tokens.end);
  send(response);

  uint32_t sent = kProgressAccepted;
  for (uint32_t progress = 0;
       (progress = counters_->Await(sent + 1, std::nullopt)) != kProgressEnded; sent = progress) {
    response.set_done(progress - kProgressAccepted);
    send(response);
  }
  if (counters_->outcome == Outcome::kDone && !tokens.empty() && sent < ProgressAfter(steps_)) {
    response.set_done(steps_);
    send(response);
  }
  response.mutable_ended()->set_outcome(ToWire(counters_->outcome));
  response.mutable_ended()->set_held_tokens(counters_->held_tokens);
  send(response);
}

}  // namespace kvdepot::server
