#include "core/policy/miniature.h"

#include <ranges>

namespace kvdepot {

uint64_t Miniature::Ask(std::span<const Sample> prompt) {
  Held held;
  uint64_t missed = 0;
  for (const Sample& sample : prompt) {
    if (missed > 0 || held.emplace_back(Pin(sample)) == nullptr) missed += sample.tokens;
  }
  Unpin(held);
  return missed;
}

void Miniature::Store(std::span<const Sample> prompt, uint64_t room_pages) {
  Held held;
  for (const Sample& sample : prompt) held.push_back(Pin(sample));
  for (size_t i = 0; i < prompt.size(); ++i) {
    if (held[i] != nullptr) continue;
    const Sample& sample = prompt[i];
    if (!MakeRoom(sample, room_pages)) break;
    const auto [chunk, is_new] =
        chunks_.insert({.key = sample.key,
                        .size = sample.pages,
                        .listing = {.pins = 1, .outlook = sample.outlook}});
    if (!is_new) continue;
    held[i] = &*chunk;
    used_pages_ += sample.pages;
  }
  Unpin(held);
}

void Miniature::Forget(absl::FunctionRef<bool(uint64_t key)> which) {
  for (auto next = chunks_.begin(); next != chunks_.end();) {
    if (const Chunk& chunk = *next++; which(chunk.key)) Drop(chunk);
  }
}

// Null if it is not held.
const Miniature::Chunk* Miniature::Pin(const Sample& sample) {
  const auto chunk = chunks_.find({.key = sample.key, .size = 0});
  if (chunk == chunks_.end()) return nullptr;
  if (chunk->listing.pins++ == 0) ranking_.Remove(*chunk);
  chunk->listing.outlook = sample.outlook;
  return &*chunk;
}

bool Miniature::MakeRoom(const Sample& sample, uint64_t room_pages) {
  if (used_pages_ - ranking_.lru().pages() + sample.pages > room_pages) return false;
  while (used_pages_ + sample.pages > room_pages) {
    const Chunk* victim =
        sample.optional ? ranking_.VictimFor(sample.outlook.kind) : ranking_.Victim();
    if (victim == nullptr) return false;
    Drop(*victim);
  }
  return true;
}

void Miniature::Unpin(const Held& held) {
  for (const Chunk* chunk : held | std::views::reverse) {
    if (chunk != nullptr && --chunk->listing.pins == 0) ranking_.Add(*chunk);
  }
}

void Miniature::Drop(const Chunk& chunk) {
  ranking_.Remove(chunk);
  used_pages_ -= chunk.size;
  chunks_.erase(chunks_.find(chunk));
}

}  // namespace kvdepot
