#pragma once

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_set.h"
#include "absl/functional/function_ref.h"
#include "core/base/basics.h"
#include "core/policy/forecast.h"
#include "core/policy/ranking.h"

namespace kvdepot {

// One chunk of a prompt, as a sampled key.
struct Sample {
  uint64_t key;
  uint32_t tokens;
  // In the host pool, for all of its shards and families.
  uint32_t pages;
  Outlook outlook;
  // A store need not make room for it.
  bool optional;
};

// A cache that has only keys. Given a sample of the keys and as small a part of the room, it hits
// as often as the whole would.
//
// Not thread-safe.
class Miniature : Immovable {
 public:
  // With no guide, it is LRU.
  explicit Miniature(const Guide* guide) {
    if (guide != nullptr) ranking_.Follow(*guide);
  }

  // Returns the tokens from the first chunk on that it does not have.
  uint64_t Ask(std::span<const Sample> prompt);
  void Store(std::span<const Sample> prompt, uint64_t room_pages);
  void Forget(absl::FunctionRef<bool(uint64_t key)> which);

 private:
  struct Chunk {
    uint64_t key;
    uint32_t size;
    mutable Listing<const Chunk> listing = {};

    uint64_t pages() const { return size; }
    bool operator==(const Chunk& other) const { return key == other.key; }
    template <typename State>
    friend State AbslHashValue(State state, const Chunk& chunk) {
      return State::combine(std::move(state), chunk.key);
    }
  };
  using Held = absl::InlinedVector<const Chunk*, 16>;

  const Chunk* Pin(const Sample& sample);
  bool MakeRoom(const Sample& sample, uint64_t room_pages);
  void Unpin(const Held& held);
  void Drop(const Chunk& chunk);

  absl::node_hash_set<Chunk> chunks_;
  Ranking<const Chunk> ranking_;
  uint64_t used_pages_ = 0;
};

}  // namespace kvdepot
