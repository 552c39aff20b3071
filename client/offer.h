#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/shared_buffer.h"
#include "client/tensor.h"
#include "core/keys/key_space.h"
#include "core/layout/pool_layout.h"
#include "kvdepot/v1/depot.pb.h"

namespace kvdepot::client {

// A worker's tensors, made ready to be attached to one daemon after another.
struct Offer {
  // Complete but for the ticket and the counter page.
  v1::Attach attach;
  // On the CPU, the allocations in the order of their descriptor indices.
  std::vector<std::shared_ptr<SharedBuffer>> buffers;
  // Where each allocation begins in this process.
  std::vector<uint64_t> bases;
  // What the daemon will make of it, so that bad arguments are refused here and at once.
  std::vector<PoolLayout> pools;
  KeySpace key_space;

  static absl::StatusOr<Offer> Of(const Identity& identity, std::span<const Pool> pools);
};

}  // namespace kvdepot::client
