#include "core/redis/topology.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "absl/strings/match.h"
#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/redis/exchange.h"

namespace kvdepot::redis {
namespace {

constexpr auto kFirstMapTime = std::chrono::milliseconds(500);
constexpr auto kAskTime = std::chrono::seconds(1);
// Between two attempts, for as long as anything is amiss.
constexpr Duration kFirstPause = std::chrono::milliseconds(50);
constexpr Duration kLastPause = std::chrono::seconds(2);

bool IsUp(const std::shared_ptr<Node>& node) { return node->state() == Node::State::kUp; }

}  // namespace

std::shared_ptr<Node> Topology::Map::NodeAt(const Endpoint& endpoint) const {
  const auto found = std::ranges::find(primaries, endpoint, &Node::endpoint);
  return found != primaries.end() ? *found : std::make_shared<Node>(endpoint);
}

Topology::Topology(Address address, Duration check_timeout)
    : address_(std::move(address)),
      check_timeout_(check_timeout),
      watcher_([this](const std::stop_token& stop) { Watch(stop); }) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kFirstMapTime, [this] { return tried_; });
}

std::shared_ptr<const Topology::Map> Topology::map() const {
  const std::lock_guard lock(mutex_);
  return map_;
}

std::string Topology::last_error() const {
  const std::lock_guard lock(mutex_);
  return last_error_;
}

void Topology::NoteStale() {
  const std::lock_guard lock(mutex_);
  stale_ = true;
  changed_.notify_all();
}

void Topology::NoteTrouble(const Node& node, const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  last_error_ = absl::StrCat(node.endpoint().ToString(), ": ", cause.message());
  spdlog::warn("the shared tier does without {}", last_error_);
  Recount();
  stale_ = true;
  changed_.notify_all();
}

void Topology::Watch(const std::stop_token& stop) {
  NameThisThread("watch remote");
  Duration pause = kFirstPause;
  Deadline calm_from;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return stale_; }) && !stop.stop_requested()) {
    // One that keeps coming back only to fail again is tried less and less often too.
    if (Clock::now() >= calm_from) pause = kFirstPause;
    stale_ = false;
    lock.unlock();
    const absl::Status status = Refresh(stop);
    Check();
    lock.lock();
    if (!status.ok() && last_error_ != status.message()) {
      last_error_ = std::string(status.message());
      spdlog::warn("the shared tier is out of reach, so chunks are served locally: {}",
                   last_error_);
    }
    stale_ |= !Recount() || !status.ok();
    tried_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, stop, pause, [] { return false; });
    pause = std::min(2 * pause, kLastPause);
    calm_from = Clock::now() + kLastPause;
  }
}

absl::Status Topology::Refresh(const std::stop_token& stop) {
  const std::shared_ptr<const Map> old = map();
  std::vector<std::shared_ptr<Node>> known;
  // A single server's name may have come to stand for another.
  if (old->clustered) std::ranges::copy_if(old->primaries, std::back_inserter(known), IsUp);
  // So that a fleet does not all ask the same one.
  std::ranges::shuffle(known, std::mt19937_64(RandomId()));
  absl::Status status;
  for (const std::shared_ptr<Node>& node : known) {
    status = AskForSlots(node, *old);
    if (status.ok() || stop.stop_requested()) return status;
  }
  for (const Endpoint& seed : address_.seeds) {
    const absl::StatusOr<std::vector<Endpoint>> endpoints = seed.Resolve();
    status = endpoints.status();
    for (const Endpoint& endpoint : endpoints.value_or(std::vector<Endpoint>())) {
      status = AskForSlots(old->NodeAt(endpoint), *old);
      if (status.ok() || stop.stop_requested()) return status;
    }
  }
  return status;
}

absl::Status Topology::AskForSlots(const std::shared_ptr<Node>& node, const Map& old) {
  const std::string name = node->endpoint().ToString();
  Call ping{.words = {"PING"}};
  Call slots{.words = {"CLUSTER", "SLOTS"}};
  Errand errand{.node = node, .items = {{&ping}, {&slots}}};
  Exchange({&errand, 1}, address_, Clock::now() + kAskTime);
  KVDEPOT_RETURN_IF_ERROR(WithContext(errand.status, name));
  const bool single = absl::StrContains(slots.reply.text, "cluster support disabled") ||
                      absl::StrContains(slots.reply.text, "unknown command");
  for (const Reply* reply : {&ping.reply, single ? &ping.reply : &slots.reply}) {
    if (reply->kind != Reply::Kind::kError) continue;
    return absl::UnavailableError(absl::StrCat(name, ": ", Quoted(reply->text)));
  }

  const auto map = std::make_shared<Map>(Map{.clustered = !single});
  for (const SlotRange& range : map->clustered
                                    ? ParseSlots(slots.reply, node->endpoint())
                                    : std::vector{SlotRange{.primary = node->endpoint()}}) {
    const absl::StatusOr<std::vector<Endpoint>> endpoints = range.primary.Resolve();
    if (!endpoints.ok()) continue;
    std::vector<std::shared_ptr<Node>>& primaries = map->primaries;
    const size_t owner =
        std::ranges::find(primaries, endpoints->front(), &Node::endpoint) - primaries.begin();
    if (owner == primaries.size()) primaries.push_back(old.NodeAt(endpoints->front()));
    std::fill_n(&map->owners[range.first], range.last + 1 - range.first, owner);
  }
  if (map->primaries.empty()) return absl::UnavailableError(name + " knows of no slots");
  map->complete = std::ranges::count(map->owners, UINT16_MAX) == 0;
  const std::lock_guard lock(mutex_);
  if (old.primaries.empty()) {
    spdlog::info("the shared tier at {} has {} primaries", name, map->primaries.size());
  }
  map_ = map;
  return absl::OkStatus();
}

void Topology::Check() {
  const std::shared_ptr<const Map> now = map();
  std::vector<Call> calls(now->primaries.size(), Call{.words = {"PING"}});
  std::vector<Errand> errands;
  for (const std::shared_ptr<Node>& node : now->primaries) {
    if (IsUp(node)) continue;
    // A node of a cluster that is down still answers a ping.
    if (now->clustered) calls[errands.size()].words = {"CLUSTER", "INFO"};
    errands.push_back({.node = node, .items = {{&calls[errands.size()]}}});
  }
  Exchange(errands, address_, Clock::now() + check_timeout_);
  for (size_t i = 0; i < errands.size(); ++i) {
    const bool sound =
        absl::StrContains(calls[i].reply.text, now->clustered ? "cluster_state:ok" : "PONG");
    if (sound && errands[i].node->NoteUp()) {
      spdlog::info("the shared tier uses {} again", errands[i].node->endpoint().ToString());
    }
  }
}

bool Topology::Recount() {
  any_up_ = std::ranges::any_of(map_->primaries, IsUp);
  return map_->complete && std::ranges::all_of(map_->primaries, IsUp);
}

}  // namespace kvdepot::redis
