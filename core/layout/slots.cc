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

bool MayBeAbsent(uint32_t value, const PoolLayout& pool) {
  return value == Slots::kNone && pool.need().kind != Need::Kind::kPrefix;
}

}  // namespace

absl::Status Slots::Check(const PoolLayout& pool, TokenRange tokens, uint32_t prompt_tokens) const {
  return per_block_ ? CheckBlockIds(pool, tokens) : CheckSlotMapping(pool, tokens, prompt_tokens);
}

uint32_t Slots::GivenFrom(TokenRange tokens, uint32_t block_size) const {
  const uint32_t unit = per_block_ ? block_size : 1;
  uint32_t from = tokens.end;
  while (from > tokens.begin && values_[(from - 1) / unit] != kNone)
    from = RoundDown(from - 1, unit);
  return std::max(from, tokens.begin);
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
    if (values_[i] >= pool.blocks() && !MayBeAbsent(values_[i], pool)) {
      return OutOfRange("block_ids", i, values_[i], "blocks", pool.blocks());
    }
  }
  return absl::OkStatus();
}

absl::Status Slots::CheckSlotMapping(const PoolLayout& pool, TokenRange tokens,
                                     uint32_t prompt_tokens) const {
  if (values_.size() < tokens.end || values_.size() > prompt_tokens) {
    return InvalidArgument(
        "slot_mapping has ", values_.size(), " entries, but tokens has ", prompt_tokens,
        tokens.end < prompt_tokens ? absl::StrCat(" and limit is ", tokens.end) : "");
  }
  for (uint32_t i = tokens.begin; i < tokens.end; ++i) {
    if (values_[i] >= pool.slots() && !MayBeAbsent(values_[i], pool)) {
      return OutOfRange("slot_mapping", i, values_[i], "slots", pool.slots());
    }
  }
  const uint32_t cell = pool.cell_size();
  if (cell == 1) return absl::OkStatus();
  for (uint32_t i = RoundUp(tokens.begin, cell); i < RoundDown(tokens.end, cell); ++i) {
    const uint32_t offset = i % cell;
    const uint32_t first = values_[i - offset];
    if (values_[i] != (first == kNone ? kNone : RoundDown(first, cell) + offset)) {
      return InvalidArgument("slot_mapping[", i, "] is ", values_[i], ", but a layout with no ",
                             "token axis moves whole blocks: each ", cell,
                             " tokens must fill one block in order");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSlots(std::span<const Slots> slots, std::span<const PoolLayout> pools,
                        const Prompt& prompt, uint32_t skip_tokens) {
  const auto prompt_tokens = static_cast<uint32_t>(prompt.tokens.size());
  if (skip_tokens > prompt_tokens) {
    return InvalidArgument("mask skips ", skip_tokens, " tokens, but there are only ",
                           prompt_tokens);
  }
  const TokenRange tokens{.begin = std::min(skip_tokens, prompt.wanted_tokens()),
                          .end = prompt.wanted_tokens()};
  if (slots.size() != 1 && slots.size() != pools.size()) {
    return InvalidArgument("there are ", slots.size(), " slot mappings for ", pools.size(),
                           " pools: give one for each, or one for all");
  }
  for (size_t i = 0; i < pools.size(); ++i) {
    const absl::Status status = SlotsOfPool(slots, i).Check(pools[i], tokens, prompt_tokens);
    KVDEPOT_RETURN_IF_ERROR(pools.size() == 1 ? status : WithContext(status, "pool ", i));
  }
  return absl::OkStatus();
}

}  // namespace kvdepot
