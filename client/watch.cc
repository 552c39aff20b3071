#include "client/watch.h"

#include <algorithm>

#include "client/connection.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/keys/key_chain.h"

namespace kvdepot::client {
namespace {

// Time for a store to be committed, or for a chunk that has left the host pool to reach a disk.
constexpr auto kUnheldTime = std::chrono::minutes(1);
// Few enough for a request to fit in the socket of a daemon that has stopped.
constexpr size_t kProbesAtOnce = kMaxProbes / 16;

}  // namespace

Watch::Watch(std::shared_ptr<Connection> connection, KeySpace space)
    : connection_(std::move(connection)), space_(std::move(space)) {
  const auto partial = [](const auto& family) { return family.need.kind != Need::Kind::kPrefix; };
  if (!std::ranges::all_of(space_.families, partial)) std::erase_if(space_.families, partial);
}

absl::StatusOr<std::vector<Watch::Chunk>> Watch::Add(const Prompt& prompt) {
  KVDEPOT_RETURN_IF_ERROR(connection_->CheckUsable());
  KVDEPOT_RETURN_IF_ERROR(prompt.Check());
  const KeyChain chain(space_, prompt);
  const uint32_t size = space_.chunk_size;
  std::vector<Chunk> added;
  const std::lock_guard lock(mutex_);
  for (uint32_t end = size; end <= chain.wanted_tokens(); end += size) {
    const Key link = chain.KeyAt(end);
    const auto known = parts_.find(link ^ space_.families.front().mark);
    const uint64_t number = known != parts_.end() ? known->second.chunk : ++last_number_;
    changed_.push_back(number);  // which gives it more time
    if (known != parts_.end()) continue;
    chunks_.emplace(number, Followed{.link = link});
    for (const KeySpace::Family& family : space_.families) {
      parts_.emplace(unprobed_.emplace_back(link ^ family.mark), Part{.chunk = number});
    }
    added.push_back({.number = number, .tokens = {.begin = end - size, .end = end}});
  }
  return added;
}

absl::StatusOr<Watch::News> Watch::Poll() {
  KVDEPOT_RETURN_IF_ERROR(connection_->CheckUsable());
  const std::lock_guard lock(mutex_);
  while (!chunks_.empty() && Exchange() && !unprobed_.empty()) {
  }
  News news;
  std::ranges::sort(changed_);
  changed_.erase(std::ranges::unique(changed_).begin(), changed_.end());
  for (const uint64_t number : std::exchange(changed_, {})) Report(number, news);
  Forget(news);
  return news;
}

// False if the daemon did not answer.
bool Watch::Exchange() {
  if (!link_ || link_->broken()) {
    if (std::exchange(stream_, nullptr)) StartAfresh();
    link_ = connection_->GetLink().value_or(nullptr);
    if (!link_) return false;
  }
  if (!link_->CheckNotStalled().ok()) return false;
  if (!stream_) stream_ = link_->OpenEvents();
  v1::EventsRequest request;
  for (; !unprobed_.empty() && std::cmp_less(request.probes_size(), kProbesAtOnce);
       unprobed_.pop_back()) {
    v1::ChunkKey& key = *request.add_probes();
    key.set_high(unprobed_.back().high);
    key.set_low(unprobed_.back().low);
  }
  const absl::StatusOr<v1::EventsResponse> response = stream_->Call(request, {});
  if (!response.ok() || response->lost()) {
    StartAfresh();
    return response.ok();
  }
  for (const v1::ChunkEvent& event : response->events()) Apply(event);
  return true;
}

void Watch::StartAfresh() {
  unprobed_.clear();
  for (auto& [key, part] : parts_) {
    part.held = {};
    unprobed_.push_back(key);
  }
  for (auto& [number, chunk] : chunks_) {
    if (std::exchange(chunk.keys, {}) != decltype(chunk.keys)()) changed_.push_back(number);
  }
}

void Watch::Apply(const v1::ChunkEvent& event) {
  const auto found = parts_.find(Key{event.key().high(), event.key().low()});
  const size_t tier = event.on_disk() ? 1 : 0;
  if (found == parts_.end()) return;
  Part& part = found->second;
  if (std::exchange(part.held[tier], event.held()) == event.held()) return;
  uint32_t& keys = chunks_[part.chunk].keys[tier];
  keys = event.held() ? keys + 1 : keys - 1;
  changed_.push_back(part.chunk);
}

void Watch::Report(uint64_t number, News& news) {
  Followed& chunk = chunks_[number];
  for (size_t tier = 0; tier < chunk.keys.size(); ++tier) {
    const bool held = chunk.keys[tier] == space_.families.size();
    if (std::exchange(chunk.reported[tier], held) == held) continue;
    news.changes.push_back({.chunk = number, .on_disk = tier == 1, .held = held});
  }
  const bool held = chunk.reported[0] || chunk.reported[1];
  chunk.forget_at = held ? Deadline::max() : Clock::now() + kUnheldTime;
  if (!held) unheld_.emplace_back(chunk.forget_at, number);
}

void Watch::Forget(News& news) {
  for (; !unheld_.empty() && unheld_.front().first <= Clock::now(); unheld_.pop_front()) {
    const auto chunk = chunks_.find(unheld_.front().second);
    if (chunk == chunks_.end() || chunk->second.forget_at != unheld_.front().first) continue;
    for (const auto& family : space_.families) parts_.erase(chunk->second.link ^ family.mark);
    news.forgotten.push_back(chunk->first);
    chunks_.erase(chunk);
  }
  // With no daemon to ask, they would pile up.
  if (!news.forgotten.empty()) {
    std::erase_if(unprobed_, [this](const Key& key) { return !parts_.contains(key); });
  }
}

}  // namespace kvdepot::client
