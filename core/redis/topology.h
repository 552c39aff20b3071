#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/redis/node.h"
#include "core/redis/slots.h"

namespace kvdepot::redis {

// Knows which node serves each slot, and which nodes answer. A single server is a cluster of one.
//
// While anything is amiss, a thread asks for the slots again and tries the nodes that are not up.
// Otherwise it sleeps. Thread-safe.
class Topology : Immovable {
 public:
  struct Map {
    bool clustered = false;
    std::vector<std::shared_ptr<Node>> primaries = {};
    // For each slot, an index into those, or past their end.
    std::vector<uint16_t> owners = std::vector<uint16_t>(kSlots, UINT16_MAX);
    bool complete = false;

    std::shared_ptr<Node> OwnerOf(const std::string& key) const {
      const size_t owner = owners[clustered ? SlotOf(key) : 0];
      return owner < primaries.size() ? primaries[owner] : nullptr;
    }
    // The one that it has there, or else a new one.
    std::shared_ptr<Node> NodeAt(const Endpoint& endpoint) const;
  };

  // A node is up again once it answers within `check_timeout`. Waits a moment for the first map.
  Topology(Address address, Duration check_timeout);

  const Address& address() const { return address_; }
  std::shared_ptr<const Map> map() const;
  // Takes no lock.
  bool any_up() const { return any_up_; }
  std::string last_error() const;

  // The slots may have moved.
  void NoteStale();
  // `node` has just left the state kUp.
  void NoteTrouble(const Node& node, const absl::Status& cause);

 private:
  void Watch(const std::stop_token& stop);
  absl::Status Refresh(const std::stop_token& stop);
  absl::Status AskForSlots(const std::shared_ptr<Node>& node, const Map& old);
  void Check();
  bool Recount();  // needs the lock; whether all is well

  const Address address_;
  const Duration check_timeout_;
  std::atomic<bool> any_up_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::shared_ptr<const Map> map_ = std::make_shared<Map>();
  bool stale_ = true;
  bool tried_ = false;
  std::string last_error_;
  std::jthread watcher_;
};

}  // namespace kvdepot::redis
