#include "core/redis/exchange.h"

#include <poll.h>

#include "core/base/status.h"

namespace kvdepot::redis {
namespace {

class Trip {
 public:
  Trip(Errand& errand, const Address& login)
      : errand_(errand), login_(login), connection_(errand.node->TakeIdle()) {
    reused_ = connection_ != nullptr;
    errand_.status = Send();
  }

  bool under_way() const { return errand_.status.ok() && connection_; }
  pollfd interest() const { return connection_->interest(); }

  void Advance() {
    errand_.status = connection_->Advance();
    if (errand_.status.ok()) {
      if (connection_->idle()) errand_.node->PutIdle(std::move(connection_));
    } else if (std::exchange(reused_, false)) {
      errand_.node->CloseIdle();
      connection_ = nullptr;
      errand_.status = Send();
    }
  }

  void GiveUp() { errand_.status = absl::DeadlineExceededError("it did not answer in time"); }

 private:
  absl::Status Send() {
    for (const Errand::Item& item : errand_.items) item.call->reply = {};
    if (!connection_) {
      KVDEPOT_ASSIGN_OR_RETURN(connection_, Connection::Open(errand_.node->endpoint(), login_));
    }
    for (const auto& [call, asking] : errand_.items) {
      if (asking) connection_->Send({"ASKING"});
      connection_->Send(*call);
    }
    return absl::OkStatus();
  }

  Errand& errand_;
  const Address& login_;
  std::unique_ptr<Connection> connection_;
  bool reused_;
};

}  // namespace

void Exchange(std::span<Errand> errands, const Address& login, Deadline deadline) {
  std::vector<Trip> trips;
  trips.reserve(errands.size());
  for (Errand& errand : errands) {
    if (trips.emplace_back(errand, login).under_way()) trips.back().Advance();
  }
  std::vector<Trip*> waiting;
  std::vector<pollfd> events;
  while (true) {
    waiting.clear();
    events.clear();
    for (Trip& trip : trips) {
      if (!trip.under_way()) continue;
      waiting.push_back(&trip);
      events.push_back(trip.interest());
    }
    const Duration left = deadline - Clock::now();
    if (waiting.empty() || left <= Duration::zero()) break;
    const timespec timeout{.tv_sec = left / std::chrono::seconds(1),
                           .tv_nsec = (left % std::chrono::seconds(1)).count()};
    ppoll(events.data(), events.size(), &timeout, nullptr);
    for (size_t i = 0; i < waiting.size(); ++i) {
      if (events[i].revents != 0) waiting[i]->Advance();
    }
  }
  for (Trip* trip : waiting) trip->GiveUp();
}

}  // namespace kvdepot::redis
