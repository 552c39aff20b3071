// The C++ client library. docs/clients.md has an example.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cache.h"
#include "client/finder.h"
#include "client/options.h"
#include "client/shared_buffer.h"
#include "client/tensor.h"
#include "core/keys/identity.h"
#include "kvdepot/v1/depot.pb.h"

namespace kvdepot::client {

struct AttachOptions {
  Identity identity;
  std::vector<Pool> pools;
  // If false, a store leaves out the tokens after the last full chunk.
  bool save_unfull_chunk = true;
  // Its place among workers that hold the same bytes and all store them. They take turns by chunk.
  Shard replica = {};
  // Pages of the host pool to manage itself, each a block of every pool. See Cache::host_pages().
  uint32_t host_pages = 0;
  v1::Attach::IoBackend io_backend = v1::Attach::AUTO;
  // Whatever keeps GPU tensors alive. It is held until the daemon has unmapped them.
  std::shared_ptr<void> memory_owner = {};
};

// A handle on the daemon at one socket, whichever process that is at the time. It works with no
// daemon there: lookups then miss, and it attaches again by itself when one appears.
//
// Copies share one connection. Thread-safe. Must be made after any fork.
class Client {
 public:
  static absl::StatusOr<Client> Connect(Options options = {});

  // Shares KV memory with the daemon. Fails on bad arguments, or if the daemon cannot map it or
  // spare the host pages.
  absl::StatusOr<std::shared_ptr<Cache>> Attach(AttachOptions options) const;

  // `key_space` is from a Cache, in this process or another.
  absl::StatusOr<Finder> NewFinder(std::string key_space) const;
  // Finds what every shard of a parallel group holds, given the key space of each of its workers.
  absl::StatusOr<Finder> NewGroupFinder(std::span<const std::string> key_spaces) const;

  // These need a daemon.
  absl::StatusOr<v1::StatusResponse> Status() const;
  // Forgets one model's chunks and names, or all, on disk too. Returns how many chunks went.
  absl::StatusOr<uint64_t> Clear(const std::optional<std::string>& model = std::nullopt) const;
  // The names of every identity that `filter` picks. The second returns how many went.
  absl::StatusOr<v1::SequenceResponse> ListSequences(const NameFilter& filter = {}) const;
  absl::StatusOr<uint64_t> ReleaseSequences(const NameFilter& filter) const;
  // Waits until all that was stored before is synced to a disk, or dropped. The default timeout is
  // Options::transfer_timeout.
  absl::Status Flush(std::optional<Duration> timeout = std::nullopt) const;

  // Detaches every cache and disconnects, without waiting for the last handle to go.
  absl::Status Close() const;

 private:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

// The status with the field names of the .proto, and numbers as numbers.
std::string ToJson(const v1::StatusResponse& status);
// The same for a listing, as an array.
std::string ToJson(const v1::SequenceResponse& listing);

}  // namespace kvdepot::client
