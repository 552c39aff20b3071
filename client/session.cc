#include "client/session.h"

#include <algorithm>
#include <thread>

#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/version.h"

namespace kvdepot::client {
namespace {

// The driver does not promise that a process's DMA has stopped when the process has gone. The
// daemon keeps about a millisecond of it queued.
constexpr auto kDeadDaemonsCopies = std::chrono::milliseconds(100);

}  // namespace

CounterSlot::CounterSlot(std::shared_ptr<Session> session, uint32_t index, uint32_t serial)
    : session_(std::move(session)), index_(index), serial_(serial) {
  // Not constructed afresh: the daemon may be comparing `offer` for a start that was withdrawn.
  TransferCounters& fresh = counters();
  fresh.released = fresh.awaited = fresh.parked = 0;
  fresh.progress = fresh.first_token = fresh.end_token = 0;
  fresh.verdict = Verdict::kNone;
  fresh.offer = serial_;
}

CounterSlot::~CounterSlot() {
  const std::lock_guard lock(session_->mutex_);
  session_->unowned_.push_back(index_);
}

TransferCounters& CounterSlot::counters() const { return session_->page().transfers[index_]; }

void CounterSlot::Release(uint32_t steps) const {
  if (counters().Release(steps)) session_->page().Ring();
}

void CounterSlot::Decide(Verdict verdict) const {
  if (counters().Decide(verdict)) session_->page().Ring();
}

bool CounterSlot::Withdraw() const {
  if (!counters().TakeOffer(serial_)) return false;
  counters().End(Outcome::kCancelled, 0);
  return true;
}

absl::StatusOr<std::shared_ptr<Session>> Session::Open(std::shared_ptr<Link> link,
                                                       const Offer& offer, Deadline deadline) {
  KVDEPOT_ASSIGN_OR_RETURN(const UniqueFd page_fd,
                           CreateSealedMemfd("kvdepot-counters", sizeof(CounterPage)));
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap page, MemoryMap::Shared(page_fd.get()));
  std::vector<int> descriptors;
  descriptors.reserve(offer.buffers.size() + 1);
  for (const auto& buffer : offer.buffers) descriptors.push_back(buffer->fd());

  v1::Attach attach = offer.attach;
  attach.mutable_counter_page()->set_descriptor_index(static_cast<uint32_t>(descriptors.size()));
  attach.mutable_counter_page()->set_version(CounterPage::kVersion);
  attach.mutable_counter_page()->set_library_version(kVersion);
  descriptors.push_back(page_fd.get());
  KVDEPOT_ASSIGN_OR_RETURN(auto stream, link->Attach(std::move(attach), descriptors, deadline));
  return std::shared_ptr<Session>(new Session(std::move(link), std::move(page), std::move(stream),
                                              !offer.attach.device_uuid().empty()));
}

Session::Session(std::shared_ptr<Link> link, MemoryMap page,
                 std::unique_ptr<Link::AttachStream> stream, bool on_gpu)
    : link_(std::move(link)), page_(std::move(page)), stream_(std::move(stream)), on_gpu_(on_gpu) {}

absl::Status Session::Detach(Deadline deadline) {
  if (!link_->broken() && stream_->Detach(deadline).ok()) return absl::OkStatus();
  // A daemon that has lost the link detaches by itself, and says so in the page.
  link_->Break();
  while (!Unmapped()) {
    if (Clock::now() >= deadline) {
      return absl::DeadlineExceededError("the daemon has not let go of the KV memory");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return absl::OkStatus();
}

std::shared_ptr<CounterSlot> Session::NewSlot() {
  const std::lock_guard lock(mutex_);
  const auto ended = std::ranges::find_if(unowned_, [this](uint32_t index) {
    return page().transfers[index].progress == kProgressEnded;
  });
  uint32_t index = never_used_;
  if (ended != unowned_.end()) {
    index = std::exchange(*ended, unowned_.back());
    unowned_.pop_back();
  } else if (never_used_ < kMaxTransfers) {
    ++never_used_;
  } else {
    return nullptr;
  }
  next_serial_ += 2;  // odd, so never 0
  return std::make_shared<CounterSlot>(shared_from_this(), index, next_serial_);
}

bool Session::DaemonIsGone() {
  if (!HasExited(link_->daemon_pidfd())) return false;
  if (on_gpu_) {
    std::call_once(waited_out_copies_, [] { std::this_thread::sleep_for(kDeadDaemonsCopies); });
  }
  return true;
}

}  // namespace kvdepot::client
