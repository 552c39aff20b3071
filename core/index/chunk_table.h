#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/index/chunk_events.h"
#include "core/keys/chunk_name.h"
#include "core/keys/key_chain.h"
#include "core/policy/ranking.h"

namespace kvdepot {

// The chunks of one tier: which there are, which are in use, and which goes next. It owns none.
// A `Chunk` has a ChunkName `name`, a Listing `listing`, and `pages()`.
//
// Not thread-safe.
template <typename Chunk>
class ChunkTable {
 public:
  // It has room for `expected` chunks from the start.
  explicit ChunkTable(size_t expected = 0) : chunks_(expected + (expected / 7)) {}

  // From now on, tells `events` of each chunk that is listed or unlisted.
  void Announce(ChunkEvents& events, ChunkEvent::Tier tier) {
    events_ = &events;
    tier_ = tier;
  }

  // Null if none is listed.
  Chunk* Find(const Key& key) const {
    const auto found = chunks_.find(key);
    return found == chunks_.end() ? nullptr : *found;
  }

  // The longest unfull chunk that the prompt continues at chunk number `index`, or null.
  Chunk* FindLongestUnfull(const KeyChain& chain, uint32_t index) const {
    const uint64_t under = UnfullUnder(chain.parent(index));
    const uint32_t most =
        std::min(chain.chunk_size() - 1, chain.tokens() - (index * chain.chunk_size()));
    absl::InlinedVector<uint32_t, 16> lengths;
    const auto end = unfull_lengths_.upper_bound({under, most});
    for (auto it = unfull_lengths_.lower_bound({under, 0}); it != end; ++it) {
      lengths.push_back(it->first.second);
    }
    const KeyChain::Keys keys = chain.KeysOf(index, lengths);
    for (size_t i = keys.size(); i-- > 0;) {
      Chunk* chunk = Find(keys[i]);
      if (chunk != nullptr && chunk->name.tokens == lengths[i]) return chunk;
    }
    return nullptr;
  }

  // The listed chunks of one model, or all.
  std::vector<Chunk*> Select(std::optional<ModelTag> model) const {
    std::vector<Chunk*> chunks;
    for (Chunk* chunk : chunks_) {
      if (!model || chunk->name.model == *model) chunks.push_back(chunk);
    }
    return chunks;
  }

  void Pin(Chunk& chunk) {
    if (chunk.listing.pins++ > 0) return;
    ++pinned_;
    if (chunk.listing.listed) ranking_.Remove(chunk);
  }

  // True if that was the last pin of an unlisted chunk, which the caller must now dispose of.
  [[nodiscard]] bool Unpin(Chunk& chunk) {
    if (--chunk.listing.pins > 0) return false;
    --pinned_;
    if (chunk.listing.listed) ranking_.Add(chunk);
    return !chunk.listing.listed;
  }

  // `chunk` must be pinned, and its key not listed.
  void List(Chunk& chunk) {
    const ChunkName& name = chunk.name;
    chunk.listing.listed = true;
    chunks_.insert(&chunk);
    if (events_ != nullptr) events_->Publish({.key = name.key, .tier = tier_, .held = true});
    if (name.unfull_under != 0) ++unfull_lengths_[{name.unfull_under, name.tokens}];
  }

  // `chunk` must be pinned and listed.
  void Unlist(Chunk& chunk) {
    const ChunkName& name = chunk.name;
    chunk.listing.listed = false;
    chunks_.erase(&chunk);
    if (events_ != nullptr) events_->Publish({.key = name.key, .tier = tier_, .held = false});
    if (name.unfull_under == 0) return;
    const auto length = unfull_lengths_.find({name.unfull_under, name.tokens});
    if (--length->second == 0) unfull_lengths_.erase(length);
  }

  Ranking<Chunk>& ranking() { return ranking_; }
  const Lru<Chunk>& lru() const { return ranking_.lru(); }
  uint64_t listed() const { return chunks_.size(); }
  uint64_t pinned() const { return pinned_; }

 private:
  // Hashes and compares chunks by their keys. A map would hold each key a second time.
  struct ByKey {
    using is_transparent = void;
    static Key Of(const Key& key) { return key; }
    static Key Of(const Chunk* chunk) { return chunk->name.key; }
    size_t operator()(const auto& one) const { return absl::Hash<Key>()(Of(one)); }
    bool operator()(const auto& one, const auto& other) const { return Of(one) == Of(other); }
  };

  absl::flat_hash_set<Chunk*, ByKey, ByKey> chunks_;
  // How many unfull chunks of each length each parent has: (unfull_under, tokens) -> count.
  // A lookup hashes its prompt at just these lengths.
  absl::btree_map<std::pair<uint64_t, uint32_t>, uint32_t> unfull_lengths_;
  Ranking<Chunk> ranking_;
  uint64_t pinned_ = 0;
  ChunkEvents* events_ = nullptr;
  ChunkEvent::Tier tier_ = {};
};

}  // namespace kvdepot
