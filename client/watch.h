#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/link.h"
#include "core/base/basics.h"
#include "core/keys/key_space.h"
#include "core/keys/prompt.h"

namespace kvdepot::client {

class Connection;

// Follows which tiers hold some prompts' chunks, for an engine that tells a router.
//
// A tier holds a chunk when it has it for every shard and every pool with full attention; in a
// model with none, for every pool. It catches up by itself after missing events or a restart of the
// daemon. Thread-safe.
class Watch : Immovable {
 public:
  struct Chunk {
    // Numbers ascend along a prompt, unless a head was forgotten and added again.
    uint64_t number;
    TokenRange tokens;
  };

  struct Change {
    uint64_t chunk;
    bool on_disk;
    bool held;
  };

  struct News {
    std::vector<Change> changes;
    // Chunks that are no longer followed: no tier has had them for a minute.
    std::vector<uint64_t> forgotten;
  };

  // Follows the prompt's full chunks, held or not. Returns those that it was not following yet.
  absl::StatusOr<std::vector<Chunk>> Add(const Prompt& prompt);

  // What has changed since the last call. It takes a round trip.
  absl::StatusOr<News> Poll();

 private:
  friend class Finder;

  struct Followed {
    Key link;  // with no mark
    // For the host pool and for the disks: how many of its keys they have, and what was last said.
    std::array<uint32_t, 2> keys = {};
    std::array<bool, 2> reported = {};
    Deadline forget_at = {};
  };
  struct Part {
    uint64_t chunk;
    std::array<bool, 2> held = {};
  };

  Watch(std::shared_ptr<Connection> connection, KeySpace space);

  bool Exchange();
  void StartAfresh();
  void Apply(const v1::ChunkEvent& event);
  void Report(uint64_t number, News& news);
  void Forget(News& news);

  const std::shared_ptr<Connection> connection_;
  KeySpace space_;  // with only the families that count

  std::mutex mutex_;
  std::shared_ptr<Link> link_;
  std::unique_ptr<Link::EventStream> stream_;
  absl::flat_hash_map<uint64_t, Followed> chunks_;
  absl::flat_hash_map<Key, Part> parts_;
  std::vector<Key> unprobed_;
  std::vector<uint64_t> changed_;
  std::deque<std::pair<Deadline, uint64_t>> unheld_;
  uint64_t last_number_ = 0;
};

}  // namespace kvdepot::client
