// One round trip to several nodes at once.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/redis/node.h"

namespace kvdepot::redis {

// What goes to one node.
struct Errand {
  struct Item {
    Call* call;
    bool asking = false;
  };
  std::shared_ptr<Node> node;
  std::vector<Item> items = {};
  // Unless it is OK, the calls from some point on have no reply.
  absl::Status status = {};
};

// Returns by the deadline. A connection that has gone bad while it was idle is replaced, so a
// command may be carried out twice.
void Exchange(std::span<Errand> errands, const Address& login, Deadline deadline);

}  // namespace kvdepot::redis
