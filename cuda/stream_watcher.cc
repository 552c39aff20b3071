// Polls events, where it could block on them or use host functions. A blocking wait cannot be
// cancelled and would let one busy stream hold up the rest; a host function holds up the engine's
// stream until it has run.

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/process.h"
#include "core/base/status.h"
#include "cuda/context.h"
#include "cuda/worker.h"

namespace kvdepot::cuda {
namespace {

constexpr auto kPollInterval = std::chrono::microseconds(20);

class EventWatcher final : public StreamWatcher {
 public:
  explicit EventWatcher(std::shared_ptr<Context> context)
      : context_(std::move(context)),
        poller_([this](const std::stop_token& stop) { Poll(stop); }) {}

  void After(StreamHandle stream, const void* queue,
             absl::AnyInvocable<void(absl::Status)> reached) override {
    absl::StatusOr<Event> event = Record(stream);
    if (!event.ok()) {
      reached(event.status());
      return;
    }
    const std::lock_guard lock(mutex_);
    queues_[queue].push_back({.event = *std::move(event), .reached = std::move(reached)});
    pending_.notify_one();
  }

 private:
  struct Mark {
    Event event;
    absl::AnyInvocable<void(absl::Status)> reached;
  };

  absl::StatusOr<Event> Record(StreamHandle stream) {
    Event event = TakeSpare();
    if (!event) {
      KVDEPOT_ASSIGN_OR_RETURN(event, NewEvent(*context_, 0));
    }
    const Current current(*context_);
    KVDEPOT_RETURN_IF_ERROR(
        KVDEPOT_CU(EventRecord, event.get(), reinterpret_cast<CUstream>(stream)));
    return event;
  }

  Event TakeSpare() {
    const std::lock_guard lock(mutex_);
    if (spares_.empty()) return nullptr;
    Event event = std::move(spares_.back());
    spares_.pop_back();
    return event;
  }

  void Poll(const std::stop_token& stop) {
    NameThisThread("kvdepot events");
    const Current current(*context_);
    // Or a query here would spoil a graph that another thread is capturing.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    TheDriver().ThreadExchangeStreamCaptureMode(&mode);

    while (!stop.stop_requested()) {
      std::vector<std::pair<absl::AnyInvocable<void(absl::Status)>, absl::Status>> due;
      std::unique_lock lock(mutex_);
      pending_.wait(lock, stop, [this] { return !queues_.empty(); });
      for (auto& [queue, marks] : queues_) {
        for (; !marks.empty(); marks.pop_front()) {
          const CUresult result = TheDriver().EventQuery(marks.front().event.get());
          if (result == CUDA_ERROR_NOT_READY) break;
          due.emplace_back(std::move(marks.front().reached), ToStatus(result, "cuEventQuery"));
          spares_.push_back(std::move(marks.front().event));
        }
      }
      std::erase_if(queues_, [](const auto& queue) { return queue.second.empty(); });
      lock.unlock();
      for (auto& [reached, status] : due) reached(status);
      if (due.empty()) std::this_thread::sleep_for(kPollInterval);
    }
  }

  const std::shared_ptr<Context> context_;
  std::mutex mutex_;
  std::condition_variable_any pending_;
  std::map<const void*, std::deque<Mark>> queues_;
  std::vector<Event> spares_;
  std::jthread poller_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StreamWatcher>> StreamWatcher::Create(
    const std::string& device_uuid) {
  KVDEPOT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context, Context::OfUuid(device_uuid));
  return std::make_unique<EventWatcher>(std::move(context));
}

}  // namespace kvdepot::cuda
