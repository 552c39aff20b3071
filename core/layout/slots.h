#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// Where a prompt's tokens lie in one pool: a slot for each token, or an id for each block.
// A slot is block * block_size + offset. Does not own the numbers.
class Slots {
 public:
  static Slots PerToken(std::span<const uint32_t> slots) { return {slots, false}; }
  static Slots PerBlock(std::span<const uint32_t> block_ids) { return {block_ids, true}; }

  bool per_block() const { return per_block_; }
  std::span<const uint32_t> values() const { return values_; }

  // Checks that all tokens up to `tokens.end` are covered, and that those in `tokens` lie in
  // `pool`. What stands for the tokens before them is never looked at.
  absl::Status Check(const PoolLayout& pool, TokenRange tokens) const;

  uint32_t SlotOf(uint32_t token, uint32_t block_size) const {
    if (!per_block_) return values_[token];
    return (values_[token / block_size] * block_size) + (token % block_size);
  }

 private:
  Slots(std::span<const uint32_t> values, bool per_block)
      : values_(values), per_block_(per_block) {}

  absl::Status CheckBlockIds(const PoolLayout& pool, TokenRange tokens) const;
  absl::Status CheckSlotMapping(const PoolLayout& pool, TokenRange tokens) const;

  std::span<const uint32_t> values_;
  bool per_block_;
};

// Checks the slots of a transfer that skips the tokens before `tokens`: one Slots for each pool,
// or one for them all.
absl::Status CheckSlots(std::span<const Slots> slots, std::span<const PoolLayout> pools,
                        TokenRange tokens);

inline const Slots& SlotsOfPool(std::span<const Slots> slots, size_t pool) {
  return slots[slots.size() == 1 ? 0 : pool];
}

}  // namespace kvdepot
