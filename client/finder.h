#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/hit.h"
#include "client/lease.h"
#include "client/sequences.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"

namespace kvdepot::client {

class Connection;
class Watch;

inline constexpr Duration kDefaultLeaseTime = std::chrono::seconds(30);

// Looks up the prompts of one identity. It needs no KV memory, so an engine's scheduler can have
// one. With no daemon every prompt misses; errors are for bad arguments. Thread-safe.
class Finder {
 public:
  // Names the identity. It can be handed to Client::NewFinder() in another process.
  const std::string& key_space() const { return key_space_; }

  // The leading tokens held.
  absl::StatusOr<uint32_t> Lookup(const Prompt& prompt) const;

  // The same for many prompts, in one round trip.
  absl::StatusOr<std::vector<uint32_t>> LookupBatch(std::span<const Prompt> prompts) const;

  // The same, saying which tier holds how much.
  absl::StatusOr<std::vector<Hit>> LocateBatch(std::span<const Prompt> prompts) const;

  // The same, and starts to read what is on disk into host memory. Does not wait for that.
  absl::StatusOr<std::vector<Hit>> PrefetchBatch(std::span<const Prompt> prompts) const;

  // The same, keeping each hit for up to `time`.
  absl::StatusOr<std::vector<std::shared_ptr<Lease>>> LeaseBatch(
      std::span<const Prompt> prompts, Duration time = kDefaultLeaseTime) const;

  Sequences sequences() const { return {connection_, key_space_}; }

  // It is in client/watch.h.
  absl::StatusOr<std::shared_ptr<Watch>> NewWatch() const;

 protected:
  friend class Client;

  Finder(std::shared_ptr<Connection> connection, std::string key_space)
      : connection_(std::move(connection)), key_space_(std::move(key_space)) {}

  std::shared_ptr<Connection> connection_;

 private:
  std::string key_space_;
};

}  // namespace kvdepot::client
