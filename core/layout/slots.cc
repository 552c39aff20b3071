#include "core/layout/slots.h"

#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot {
namespace {

// Values print as signed: engines pad with -1.
absl::Status OutOfRange(const char* argument, size_t index, uint32_t value, const char* unit,
                        uint64_t count) {
  return InvalidArgument(argument, "[", index, "] is ", static_cast<int32_t>(value),
                         ", but the pool has ", count, " ", unit, " (0 to ", count - 1, ")");
}

}  // namespace

absl::Status Slots::Check(const PoolLayout& pool, TokenRange tokens) const {
  return per_block_ ? CheckBlockIds(pool, tokens) : CheckSlotMapping(pool, tokens);
}

absl::Status Slots::CheckBlockIds(const PoolLayout& pool, TokenRange tokens) const {
  const uint32_t needed = DivideRoundingUp(tokens.end, pool.block_size());
  if (values_.size() < needed) {
    return InvalidArgument("block_ids has ", values_.size(), " entries, but ", tokens.end,
                           " tokens in blocks of ", pool.block_size(), " need ", needed);
  }
  if (values_.size() > kMaxPromptTokens) {
    return InvalidArgument("block_ids has more than ", kMaxPromptTokens, " entries");
  }
  for (uint32_t i = tokens.empty() ? needed : tokens.begin / pool.block_size(); i < needed; ++i) {
    if (values_[i] >= pool.blocks()) {
      return OutOfRange("block_ids", i, values_[i], "blocks", pool.blocks());
    }
  }
  return absl::OkStatus();
}

absl::Status Slots::CheckSlotMapping(const PoolLayout& pool, TokenRange tokens) const {
  if (values_.size() != tokens.end) {
    return InvalidArgument("slot_mapping has ", values_.size(), " entries, but tokens has ",
                           tokens.end);
  }
  for (uint32_t i = tokens.begin; i < tokens.end; ++i) {
    if (values_[i] >= pool.slots()) {
      return OutOfRange("slot_mapping", i, values_[i], "slots", pool.slots());
    }
  }
  const uint32_t cell = pool.cell_size();
  if (cell == 1) return absl::OkStatus();
  for (uint32_t i = RoundUp(tokens.begin, cell); i < RoundDown(tokens.end, cell); ++i) {
    const uint32_t offset = i % cell;
    if (values_[i] != RoundDown(values_[i - offset], cell) + offset) {
      return InvalidArgument("slot_mapping[", i, "] is ", values_[i], ", but a layout with no ",
                             "token axis moves whole blocks: each ", cell,
                             " tokens must fill one block in order");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSlots(std::span<const Slots> slots, std::span<const PoolLayout> pools,
                        TokenRange tokens) {
  if (tokens.begin > tokens.end) {
    return InvalidArgument("mask skips ", tokens.begin, " tokens, but there are only ", tokens.end);
  }
  if (slots.size() != 1 && slots.size() != pools.size()) {
    return InvalidArgument("there are ", slots.size(), " slot mappings for ", pools.size(),
                           " pools: give one for each, or one for all");
  }
  for (size_t i = 0; i < pools.size(); ++i) {
    KVDEPOT_RETURN_IF_ERROR(SlotsOfPool(slots, i).Check(pools[i], tokens));
  }
  return absl::OkStatus();
}

}  // namespace kvdepot
