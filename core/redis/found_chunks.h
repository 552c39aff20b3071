#pragma once

#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "core/redis/chunks.h"
#include "core/tier/backend.h"

namespace kvdepot::redis {

// The chunks that lookups have found and that something still holds, such as a lease. A retrieve
// need not ask about those again, and so cannot lose them to a late answer.
//
// Thread-safe. Must outlive the chunks.
class FoundChunks : Immovable {
 public:
  explicit FoundChunks(Chunks& chunks) : chunks_(chunks) {}

  std::shared_ptr<TierChunk> Add(const ChunkName& name, Manifest manifest);
  // Null if none is held, or reading it has failed.
  std::shared_ptr<TierChunk> Find(const Key& key);
  void Forget();

 private:
  class Chunk;

  std::shared_ptr<Chunk> Held(const Key& key);

  Chunks& chunks_;
  std::mutex mutex_;  // no other is taken under it
  absl::flat_hash_map<Key, std::weak_ptr<Chunk>> held_;
};

}  // namespace kvdepot::redis
