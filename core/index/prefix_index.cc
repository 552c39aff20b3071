#include "core/index/prefix_index.h"

#include <algorithm>
#include <ranges>

namespace kvdepot {
namespace {

TokenRange RangeOf(const KeyChain& chain, uint32_t index, uint32_t tokens) {
  return {.begin = index * chain.chunk_size(), .end = (index * chain.chunk_size()) + tokens};
}

ChunkName NameOf(const KeyChain& chain, TokenRange tokens, ModelTag model) {
  const uint32_t index = tokens.begin / chain.chunk_size();
  return {.key = chain.KeyOf(index, tokens.size()),
          .model = model,
          .unfull_under = tokens.size() < chain.chunk_size() ? UnfullUnder(chain.parent(index)) : 0,
          .tokens = tokens.size()};
}

uint64_t PagesFor(const ChunkShape& shape) {
  uint64_t pages = 0;
  for (uint32_t pool = 0; pool < shape.pools(); ++pool) {
    pages += HostPool::PagesFor(shape.ExtentBytes(pool));
  }
  return pages;
}

// What reads from the lower tiers leave unpinned, so that they cannot shut stores out.
uint64_t PagesLeftToStores(const HostPool& pool) { return pool.chunk_pages() / 4; }

}  // namespace

Hold::~Hold() {
  if (entries_.empty()) return;
  const std::lock_guard lock(index_->mutex_);
  for (Entry& entry : entries_ | std::views::reverse) index_->Unpin(entry);
}

PrefixIndex::~PrefixIndex() {
  for (Chunk* chunk : table_.Select(std::nullopt)) delete chunk;
}

Hold PrefixIndex::Match(const KeyChain& chain, std::optional<Intake> intake) {
  Hold hold(*this);
  hold.entries_.reserve(chain.full_chunks() + 1);
  const std::lock_guard lock(mutex_);
  for (uint32_t index = 0;; ++index) {
    Hold::Entry entry{.tokens = {}};
    if (index < chain.full_chunks()) entry = FindEntry(chain, index, chain.chunk_size());
    if (!entry.held()) entry = FindLongestUnfull(chain, index);
    if (!entry.held()) break;
    Pin(hold.entries_.emplace_back(std::move(entry)));
    if (hold.entries_.back().tokens.size() < chain.chunk_size()) break;
  }
  if (intake) TakeIn(hold.entries_, *intake);
  return hold;
}

void PrefixIndex::TakeIn(std::vector<Hold::Entry>& entries, const Intake& intake) {
  for (size_t i = 0; i < entries.size(); ++i) {
    Hold::Entry& entry = entries[i];
    if (!entry.saved || entry.tokens.end <= intake.first_token) continue;
    const ChunkShape& shape = entry.saved.chunk->shape();
    if (entry.chunk == nullptr &&
        pool_.free_pages() + table_.lru().pages() >= PagesFor(shape) + PagesLeftToStores(pool_)) {
      StartFill(entry, intake.spared_pages);
    }
    if (entry.chunk != nullptr) {
      entry.chunk->passing |= intake.passing;
    } else if (!FitsStaging(shape)) {
      for (; entries.size() > i; entries.pop_back()) Unpin(entries.back());
    }
  }
}

Reservation PrefixIndex::Reserve(const KeyChain& chain, TokenRange tokens, ModelTag model,
                                 std::span<const PoolLayout> pools) {
  Reservation reservation{.hold = Hold(*this)};
  std::vector<Hold::Entry>& entries = reservation.hold.entries_;
  const uint32_t size = chain.chunk_size();
  const ChunkShape full_shape = ChunkShape::Of(pools, size);
  std::optional<size_t> seed_at;
  const std::lock_guard lock(mutex_);
  reservation.clears_before = clears_.count();

  // Pin all that is held before evicting anything, or the store would evict its own prefix.
  for (uint32_t index = 0; index * size < tokens.end; ++index) {
    Hold::Entry entry = FindEntry(chain, index, std::min(size, tokens.end - (index * size)));
    // What a lower tier has may leave the pool, so that a prefix can outgrow it.
    if (entry.saved) entry.chunk = nullptr;
    if (!entry.held() && entry.tokens.begin < tokens.begin) {
      if (entry.tokens.end <= tokens.begin) continue;
      // The slots of skipped tokens are never read, so their bytes must come from the cache.
      Hold::Entry seed = FindLongestUnfull(chain, index);
      if (seed.tokens.end < tokens.begin) {
        reservation.dropped_tokens += entry.tokens.end - tokens.begin;
        continue;
      }
      seed_at = entries.size();
      Pin(entries.emplace_back(std::move(seed)));
    }
    Pin(entries.emplace_back(std::move(entry)));
  }

  bool full = false;
  if (seed_at && entries[*seed_at].chunk == nullptr) {
    full = !StartFill(entries[*seed_at], /*spared_pages=*/0);
    if (!full) entries[*seed_at].chunk->passing = tiers_.host_only_stages();
  }
  for (Hold::Entry& entry : entries) {
    if (entry.held()) continue;
    if (!full) {
      entry.chunk = NewChunk(
          NameOf(chain, entry.tokens, model),
          entry.tokens.size() == size ? full_shape : ChunkShape::Of(pools, entry.tokens.size()),
          /*spared_pages=*/0);
    }
    full = entry.chunk == nullptr;
    if (full) {
      reservation.dropped_tokens += entry.tokens.end - std::max(entry.tokens.begin, tokens.begin);
    } else {
      reservation.fresh.push_back(entry);
    }
  }
  // None of these comes before the seed.
  std::erase_if(entries, [](const Hold::Entry& entry) { return !entry.held(); });
  if (seed_at && !reservation.fresh.empty()) reservation.seed = &entries[*seed_at];
  return reservation;
}

uint32_t PrefixIndex::Commit(const Reservation& reservation) {
  const std::lock_guard lock(mutex_);
  uint32_t tokens = 0;
  for (const Hold::Entry& entry : reservation.fresh) {
    const ChunkName& name = entry.chunk->name;
    if (clears_.ClearedSince(reservation.clears_before, name.model)) continue;
    if (Find(name.key) != nullptr) continue;
    table_.List(*entry.chunk);
    entry.chunk->unwritten = tiers_.host_only_stages();
    if (entry.chunk->unwritten) table_.Pin(*entry.chunk);
    tokens += name.tokens;
  }
  return tokens;
}

PrefixIndex::Peeked PrefixIndex::Peek(const Key& key) {
  const std::lock_guard lock(mutex_);
  if (Saved saved = tiers_.Find(key)) return {.saved = std::move(saved)};
  const Chunk* chunk = Find(key);
  if (chunk == nullptr || chunk->fill) return {};
  return {.name = chunk->name, .extents = chunk->extents, .clears_before = clears_.count()};
}

bool PrefixIndex::Publish(const Saved& written, uint64_t clears_before) {
  const ChunkName& name = written.chunk->name();
  const std::lock_guard lock(mutex_);
  if (clears_.ClearedSince(clears_before, name.model)) return false;
  written.tier->Publish(*written.chunk);
  return true;
}

void PrefixIndex::EndWrite(const Key& key, bool saved) {
  if (!tiers_.host_only_stages()) return;
  const std::lock_guard lock(mutex_);
  Chunk* chunk = Find(key);
  if (chunk == nullptr) return;
  if (!std::exchange(chunk->unwritten, false)) table_.Pin(*chunk);
  chunk->passing |= saved;
  Unpin(*chunk);
}

uint64_t PrefixIndex::Clear(std::optional<ModelTag> model) {
  const std::lock_guard lock(mutex_);
  clears_.Add(model);
  const std::vector<Chunk*> in_host = table_.Select(model);
  const auto only_below = std::ranges::count_if(
      tiers_.Forget(model), [&](const Key& key) { return table_.Find(key) == nullptr; });
  for (Chunk* chunk : in_host) Drop(*chunk);
  return in_host.size() + only_below;
}

PrefixIndex::Usage PrefixIndex::usage() const {
  const std::lock_guard lock(mutex_);
  return {.chunks = table_.listed(),
          .pinned_chunks = table_.pinned(),
          .evicted_chunks = evicted_chunks_};
}

Chunk* PrefixIndex::Find(const Key& key) {
  Chunk* chunk = table_.Find(key);
  return chunk != nullptr && NoteFill(*chunk) ? chunk : nullptr;
}

// Takes note if the fill of `chunk`, which is listed, has ended. False if it has failed.
bool PrefixIndex::NoteFill(Chunk& chunk) {
  const Fill::State state = chunk.fill ? chunk.fill->state() : Fill::State::kDone;
  if (state == Fill::State::kDone) chunk.fill = nullptr;
  if (state == Fill::State::kFailed) Drop(chunk);
  return state != Fill::State::kFailed;
}

Hold::Entry PrefixIndex::FindEntry(const KeyChain& chain, uint32_t index, uint32_t tokens) {
  const Key key = chain.KeyOf(index, tokens);
  return {.tokens = RangeOf(chain, index, tokens),
          .chunk = Find(key),
          .saved = IfReadable(tiers_.Find(key), tokens)};
}

Hold::Entry PrefixIndex::FindLongestUnfull(const KeyChain& chain, uint32_t index) {
  Chunk* chunk = table_.FindLongestUnfull(chain, index);
  while (chunk != nullptr && !NoteFill(*chunk)) chunk = table_.FindLongestUnfull(chain, index);
  Hold::Entry entry{.tokens = RangeOf(chain, index, chunk != nullptr ? chunk->name.tokens : 0),
                    .chunk = chunk};
  if (Saved longest = tiers_.FindLongestUnfull(chain, index, entry.tokens.size())) {
    const uint32_t tokens = longest.chunk->name().tokens;
    entry.saved = IfReadable(std::move(longest), tokens);
    if (entry.saved && tokens > entry.tokens.size()) {
      entry.tokens = RangeOf(chain, index, tokens);
      entry.chunk = nullptr;
    }
  }
  return entry;
}

// A chunk may have been saved by a daemon with a far larger pool.
Saved PrefixIndex::IfReadable(Saved saved, uint32_t tokens) const {
  if (!saved || saved.chunk->name().tokens != tokens) return {};
  const ChunkShape& shape = saved.chunk->shape();
  if (FitsStaging(shape) || PagesFor(shape) + PagesLeftToStores(pool_) <= pool_.chunk_pages()) {
    return saved;
  }
  return {};
}

bool PrefixIndex::FitsStaging(const ChunkShape& shape) const {
  return HostPool::PagesFor(shape.StagingBytes()) <= pool_.staging_pages() / tiers_.size();
}

bool PrefixIndex::StartFill(Hold::Entry& entry, uint64_t spared_pages) {
  const TierChunk& source = *entry.saved.chunk;
  entry.chunk = NewChunk(source.name(), source.shape(), spared_pages);
  if (entry.chunk == nullptr) return false;
  entry.fill = entry.chunk->fill = std::make_shared<Fill>(entry.saved, entry.chunk->extents);
  table_.List(*entry.chunk);
  return true;
}

// Pinned and unlisted, or null.
Chunk* PrefixIndex::NewChunk(const ChunkName& name, const ChunkShape& shape,
                             uint64_t spared_pages) {
  const uint64_t pages = PagesFor(shape);
  const Lru<Chunk>& lru = table_.lru();
  if (pool_.free_pages() + lru.pages() - std::min(lru.pages(), spared_pages) < pages) {
    return nullptr;
  }
  for (; pool_.free_pages() < pages && lru.victim() != nullptr; ++evicted_chunks_) {
    Drop(*lru.victim());
  }
  auto chunk = std::make_unique<Chunk>(Chunk{.name = name});
  for (uint32_t pool = 0; pool < shape.pools(); ++pool) {
    chunk->extents.push_back(pool_.Allocate(shape.ExtentBytes(pool)));
    if (chunk->extents.back() == nullptr) return nullptr;
  }
  table_.Pin(*chunk);
  return chunk.release();
}

void PrefixIndex::Pin(Hold::Entry& entry) {
  if (entry.chunk == nullptr) return;
  table_.Pin(*entry.chunk);
  entry.fill = entry.chunk->fill;
}

void PrefixIndex::Unpin(Hold::Entry& entry) {
  if (entry.chunk != nullptr) Unpin(*entry.chunk);
  entry = {.tokens = {}};
}

void PrefixIndex::Unpin(Chunk& chunk) {
  if (chunk.listing.pins == 1 && chunk.listing.listed) {
    const bool whole = !chunk.fill || chunk.fill->state() == Fill::State::kDone;
    chunk.fill = nullptr;
    if (!whole || chunk.passing) table_.Unlist(chunk);
  }
  if (table_.Unpin(chunk)) delete &chunk;
}

void PrefixIndex::Drop(Chunk& chunk) {
  if (!std::exchange(chunk.unwritten, false)) table_.Pin(chunk);
  table_.Unlist(chunk);
  Unpin(chunk);
}

}  // namespace kvdepot
