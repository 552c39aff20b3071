#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/unique_fd.h"
#include "core/cache/depot.h"
#include "server/peers.h"

namespace kvdepot::server {

// Serves kvdepot.v1.Depot, and gRPC's health and reflection, on the connections that it is given.
// Destroying it ends them all, and detaches their workers.
class RpcServer : Immovable {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Depot& depot, Peers& peers);
  virtual ~RpcServer() = default;

  virtual void AddConnection(UniqueFd socket) = 0;
};

}  // namespace kvdepot::server
