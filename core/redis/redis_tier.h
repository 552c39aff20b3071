// The shared tier on Redis or Valkey: one server, or a cluster.
//
// A chunk is one hash, so the server evicts it whole, and a lookup that finds its manifest has
// found all of it. It is uploaded under a passing name and renamed by the next sync. So no reader
// sees a part of it, two writers never mix, and a clear is ordered with the writes around it.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "core/base/basics.h"
#include "core/redis/address.h"
#include "core/tier/backend.h"

namespace kvdepot::redis {

struct Options {
  Address address;
  // The start of every key. Letters, digits and "-_." alone.
  std::string name_space = "kvdepot";
  // The most that a lookup waits for the tier.
  Duration lookup_timeout = std::chrono::milliseconds(20);
};

// It succeeds with no server there, and finds one when it appears.
std::unique_ptr<SharedBackend> OpenTier(Options options);

}  // namespace kvdepot::redis
