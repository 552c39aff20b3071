#include "core/index/prefix_index.h"

#include <algorithm>
#include <ranges>

namespace kvdepot {
namespace {

uint64_t UnfullUnder(const Key& parent) { return parent.high | 1U; }

TokenRange RangeOf(const KeyChain& chain, uint32_t index, uint32_t tokens) {
  return {.begin = index * chain.chunk_size(), .end = (index * chain.chunk_size()) + tokens};
}

}  // namespace

Hold::~Hold() {
  if (entries_.empty()) return;
  const std::lock_guard lock(index_->mutex_);
  for (const Entry& entry : entries_ | std::views::reverse) index_->Unpin(*entry.chunk);
}

Hold PrefixIndex::Match(const KeyChain& chain) {
  Hold hold(*this);
  hold.entries_.reserve(chain.full_chunks() + 1);
  const std::lock_guard lock(mutex_);
  for (uint32_t index = 0;; ++index) {
    Chunk* chunk = index < chain.full_chunks() ? Find(chain.parent(index + 1)) : nullptr;
    if (chunk == nullptr) chunk = FindLongestUnfull(chain, index);
    if (chunk == nullptr) break;
    Pin(*chunk);
    hold.entries_.push_back({.chunk = chunk, .tokens = RangeOf(chain, index, chunk->tokens)});
    if (chunk->tokens < chain.chunk_size()) break;
  }
  return hold;
}

Reservation PrefixIndex::Reserve(const KeyChain& chain, TokenRange tokens, ModelTag model,
                                 std::span<const PoolLayout> pools) {
  Reservation reservation{.hold = Hold(*this)};
  std::vector<Hold::Entry>& entries = reservation.hold.entries_;
  const uint32_t size = chain.chunk_size();
  const std::lock_guard lock(mutex_);
  reservation.clears_before = clears_;

  // Pin all that is held before evicting anything, or the store would evict its own prefix.
  for (uint32_t index = 0; index * size < tokens.end; ++index) {
    const TokenRange range = RangeOf(chain, index, std::min(size, tokens.end - (index * size)));
    Chunk* chunk = Find(chain.KeyOf(index, range.size()));
    if (chunk == nullptr && range.begin < tokens.begin) {
      if (range.end <= tokens.begin) continue;
      // The slots of skipped tokens are never read, so their bytes must come from the cache.
      Chunk* seed = FindLongestUnfull(chain, index);
      if (seed == nullptr || range.begin + seed->tokens < tokens.begin) {
        reservation.dropped_tokens += range.end - tokens.begin;
        continue;
      }
      Pin(*seed);
      entries.push_back({.chunk = seed, .tokens = RangeOf(chain, index, seed->tokens)});
      reservation.seed = seed;
    }
    if (chunk != nullptr) Pin(*chunk);
    entries.push_back({.chunk = chunk, .tokens = range});
  }

  bool full = false;
  for (Hold::Entry& entry : entries) {
    if (entry.chunk != nullptr) continue;
    if (!full) entry.chunk = NewChunk(chain, entry.tokens, model, pools);
    full = entry.chunk == nullptr;
    if (full) {
      reservation.dropped_tokens += entry.tokens.end - std::max(entry.tokens.begin, tokens.begin);
    } else {
      reservation.fresh.push_back(entry);
    }
  }
  std::erase_if(entries, [](const Hold::Entry& entry) { return entry.chunk == nullptr; });
  return reservation;
}

uint32_t PrefixIndex::Commit(const Reservation& reservation) {
  const std::lock_guard lock(mutex_);
  uint32_t tokens = 0;
  for (const Hold::Entry& entry : reservation.fresh) {
    Chunk& chunk = *entry.chunk;
    const auto model_clear = last_clear_of_model_.find(chunk.model);
    const uint64_t last_clear =
        model_clear != last_clear_of_model_.end() ? model_clear->second : last_clear_of_all_;
    if (last_clear > reservation.clears_before || Find(chunk.key) != nullptr) continue;
    List(chunk);
    tokens += chunk.tokens;
  }
  return tokens;
}

uint64_t PrefixIndex::Clear(std::optional<ModelTag> model) {
  const std::lock_guard lock(mutex_);
  if (model) {
    last_clear_of_model_[*model] = ++clears_;
  } else {
    last_clear_of_all_ = ++clears_;
    last_clear_of_model_.clear();
  }
  std::vector<Chunk*> cleared;
  for (const auto& [key, chunk] : chunks_) {
    if (!model || chunk->model == *model) cleared.push_back(chunk);
  }
  for (Chunk* chunk : cleared) Unlist(*chunk);
  return cleared.size();
}

PrefixIndex::Usage PrefixIndex::usage() const {
  const std::lock_guard lock(mutex_);
  return {
      .chunks = chunks_.size(), .pinned_chunks = pinned_chunks_, .evicted_chunks = evicted_chunks_};
}

Chunk* PrefixIndex::Find(const Key& key) const {
  const auto found = chunks_.find(key);
  return found == chunks_.end() ? nullptr : found->second;
}

Chunk* PrefixIndex::FindLongestUnfull(const KeyChain& chain, uint32_t index) const {
  const uint64_t under = UnfullUnder(chain.parent(index));
  const uint32_t most =
      std::min(chain.chunk_size() - 1, chain.tokens() - (index * chain.chunk_size()));
  absl::InlinedVector<uint32_t, 16> lengths;
  const auto end = unfull_lengths_.upper_bound({under, most});
  for (auto it = unfull_lengths_.lower_bound({under, 0}); it != end; ++it) {
    lengths.push_back(it->first.second);
  }
  const KeyChain::Keys keys = chain.KeysOf(index, lengths);
  for (const Key& key : keys | std::views::reverse) {
    if (Chunk* chunk = Find(key)) return chunk;
  }
  return nullptr;
}

bool PrefixIndex::MakeRoom(uint64_t pages) {
  if (pool_.free_pages() + lru_.pages() < pages) return false;
  while (pool_.free_pages() < pages && lru_.victim() != nullptr) {
    Unlist(*lru_.victim());
    ++evicted_chunks_;
  }
  return true;
}

Chunk* PrefixIndex::NewChunk(const KeyChain& chain, TokenRange tokens, ModelTag model,
                             std::span<const PoolLayout> pools) {
  uint64_t pages = 0;
  for (const PoolLayout& pool : pools) pages += HostPool::PagesFor(pool.ExtentBytes(tokens.size()));
  if (!MakeRoom(pages)) return nullptr;

  const uint32_t index = tokens.begin / chain.chunk_size();
  auto chunk = std::make_unique<Chunk>(Chunk{
      .key = chain.KeyOf(index, tokens.size()),
      .model = model,
      .unfull_under = tokens.size() < chain.chunk_size() ? UnfullUnder(chain.parent(index)) : 0,
      .tokens = tokens.size()});
  for (const PoolLayout& pool : pools) {
    chunk->extents.push_back(pool_.Allocate(pool.ExtentBytes(tokens.size())));
    if (chunk->extents.back() == nullptr) return nullptr;
  }
  Pin(*chunk);
  return chunk.release();
}

void PrefixIndex::Pin(Chunk& chunk) {
  if (chunk.pins++ > 0) return;
  ++pinned_chunks_;
  if (chunk.listed) lru_.Remove(chunk);
}

void PrefixIndex::Unpin(Chunk& chunk) {
  if (--chunk.pins > 0) return;
  --pinned_chunks_;
  if (chunk.listed) {
    lru_.Add(chunk);
  } else {
    delete &chunk;
  }
}

void PrefixIndex::List(Chunk& chunk) {
  chunk.listed = true;
  chunks_.emplace(chunk.key, &chunk);
  if (chunk.unfull_under != 0) ++unfull_lengths_[{chunk.unfull_under, chunk.tokens}];
}

void PrefixIndex::Unlist(Chunk& chunk) {
  Pin(chunk);
  chunk.listed = false;
  chunks_.erase(chunk.key);
  if (chunk.unfull_under != 0) {
    const auto length = unfull_lengths_.find({chunk.unfull_under, chunk.tokens});
    if (--length->second == 0) unfull_lengths_.erase(length);
  }
  Unpin(chunk);
}

}  // namespace kvdepot
