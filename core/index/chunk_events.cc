#include "core/index/chunk_events.h"

#include <utility>

namespace kvdepot {

ChunkEvents::Listener::Listener(ChunkEvents& source) : source_(source) {
  const std::lock_guard lock(source_.mutex_);
  news_ = source_.waiting_.emplace(source_.waiting_.end());
  source_.heard_ = true;
}

ChunkEvents::Listener::~Listener() {
  const std::lock_guard lock(source_.mutex_);
  source_.waiting_.erase(news_);
  source_.heard_ = !source_.waiting_.empty();
}

ChunkEvents::News ChunkEvents::Listener::Take(const Patience& patience) {
  std::unique_lock lock(source_.mutex_);
  patience.Wait(source_.published_, lock, [this] { return !news_->events.empty(); });
  return std::exchange(*news_, {});
}

void ChunkEvents::Publish(const ChunkEvent& event) {
  if (!heard_) return;
  const std::lock_guard lock(mutex_);
  for (News& news : waiting_) {
    if (news.events.size() == kMostWaiting) news = {.events = {}, .lost = true};
    news.events.push_back(event);
  }
  published_.notify_all();
}

}  // namespace kvdepot
