#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// Where a prompt's tokens lie in one pool: a slot for each token, or an id for each block.
// A slot is block * block_size + offset. Does not own the numbers.
class Slots {
 public:
  // In a pool with a window or a state, stands for a slot or a block that the worker does not have.
  static constexpr uint32_t kNone = UINT32_MAX;

  static Slots PerToken(std::span<const uint32_t> slots) { return {slots, false}; }
  static Slots PerBlock(std::span<const uint32_t> block_ids) { return {block_ids, true}; }

  bool per_block() const { return per_block_; }
  std::span<const uint32_t> values() const { return values_; }

  // Checks that all tokens up to `tokens.end` are covered, and that those in `tokens` lie in
  // `pool`. What stands for the tokens before them is never looked at.
  // A slot mapping may go on to the end of the prompt.
  absl::Status Check(const PoolLayout& pool, TokenRange tokens, uint32_t prompt_tokens) const;

  // The first of `tokens`, which were checked, after which none has kNone.
  uint32_t GivenFrom(TokenRange tokens, uint32_t block_size) const;

  uint32_t SlotOf(uint32_t token, uint32_t block_size) const {
    if (!per_block_) return values_[token];
    return (values_[token / block_size] * block_size) + (token % block_size);
  }

 private:
  Slots(std::span<const uint32_t> values, bool per_block)
      : values_(values), per_block_(per_block) {}

  absl::Status CheckBlockIds(const PoolLayout& pool, TokenRange tokens) const;
  absl::Status CheckSlotMapping(const PoolLayout& pool, TokenRange tokens,
                                uint32_t prompt_tokens) const;

  std::span<const uint32_t> values_;
  bool per_block_;
};

// Checks the slots of a transfer, one Slots for each pool or one for them all. `prompt` must have
// been checked.
absl::Status CheckSlots(std::span<const Slots> slots, std::span<const PoolLayout> pools,
                        const Prompt& prompt, uint32_t skip_tokens);

inline const Slots& SlotsOfPool(std::span<const Slots> slots, size_t pool) {
  return slots[slots.size() == 1 ? 0 : pool];
}

}  // namespace kvdepot
