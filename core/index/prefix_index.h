#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "core/base/basics.h"
#include "core/index/chunk.h"
#include "core/index/lru.h"
#include "core/keys/key_chain.h"
#include "core/layout/pool_layout.h"
#include "core/pool/host_pool.h"

namespace kvdepot {

class PrefixIndex;

// Pins chunks of one prompt, in order, until it is destroyed.
//
// They are let go last to first, so that a tail is always evicted before its head, without which
// it is worthless. Move-only. Must not outlive the index.
class Hold {
 public:
  Hold(Hold&&) noexcept = default;
  Hold& operator=(Hold&&) = delete;
  ~Hold();

  struct Entry {
    Chunk* chunk;
    TokenRange tokens;
  };
  std::span<const Entry> entries() const { return entries_; }

  // Where the last chunk ends: for the result of a match, the leading tokens held.
  uint32_t tokens() const { return entries_.empty() ? 0 : entries_.back().tokens.end; }

 private:
  friend class PrefixIndex;
  explicit Hold(PrefixIndex& index) : index_(&index) {}

  PrefixIndex* index_;
  std::vector<Entry> entries_;
};

// Room for the chunks of a store. Destroying it uncommitted gives the room back.
struct Reservation {
  // The prompt's chunks that were held already, and the new ones.
  Hold hold;
  // The new ones, which the store must fill.
  std::vector<Hold::Entry> fresh = {};
  // If the first new chunk begins with tokens that the store skips, the unfull chunk that has them.
  const Chunk* seed = nullptr;
  // Tokens that were not held and got no room.
  uint32_t dropped_tokens = 0;
  uint64_t clears_before = 0;
};

// Finds chunks by the prefix that they end, and evicts them to make room for new ones.
//
// Thread-safe. Takes the host pool's lock under its own.
class PrefixIndex : Immovable {
 public:
  struct Usage {
    uint64_t chunks = 0;
    uint64_t pinned_chunks = 0;  // those still being stored included
    uint64_t evicted_chunks = 0;
  };

  explicit PrefixIndex(HostPool& pool) : pool_(pool) {}
  ~PrefixIndex() { Clear(std::nullopt); }

  // The longest held prefix of the prompt.
  Hold Match(const KeyChain& chain);

  // Reserves the chunks that `tokens` reaches into and that are not held, as many leading ones as
  // fit. Never waits for room.
  Reservation Reserve(const KeyChain& chain, TokenRange tokens, ModelTag model,
                      std::span<const PoolLayout> pools);

  // Makes the new chunks visible and returns how many tokens they have. Leaves out those that
  // another store committed first, and all of them if their model was cleared meanwhile.
  uint32_t Commit(const Reservation& reservation);

  // Forgets the chunks of one model, or of all, and returns their number. Those in use stay
  // readable for their holders.
  uint64_t Clear(std::optional<ModelTag> model);

  Usage usage() const;

 private:
  friend class Hold;

  // These need the lock.
  Chunk* Find(const Key& key) const;
  Chunk* FindLongestUnfull(const KeyChain& chain, uint32_t index) const;
  bool MakeRoom(uint64_t pages);
  Chunk* NewChunk(const KeyChain& chain, TokenRange tokens, ModelTag model,
                  std::span<const PoolLayout> pools);
  void Pin(Chunk& chunk);
  void Unpin(Chunk& chunk);
  void List(Chunk& chunk);
  void Unlist(Chunk& chunk);

  HostPool& pool_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<Key, Chunk*> chunks_;
  // How many unfull chunks of each length each parent has: (Chunk::unfull_under, tokens) -> count.
  // A lookup hashes its prompt at just these lengths.
  absl::btree_map<std::pair<uint64_t, uint32_t>, uint32_t> unfull_lengths_;
  Lru lru_;
  uint64_t pinned_chunks_ = 0;
  uint64_t evicted_chunks_ = 0;

  // Clears are numbered, so that a commit can tell whether one has overtaken its store.
  uint64_t clears_ = 0;
  uint64_t last_clear_of_all_ = 0;
  absl::flat_hash_map<ModelTag, uint64_t> last_clear_of_model_;
};

}  // namespace kvdepot
