// The calls that tell a worker's kernels where its sequences lie.

#include <algorithm>
#include <array>

#include "client/blocks/manager.h"
#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot::client {
namespace {

absl::Status CheckIndex(const char* argument, uint32_t index, size_t count) {
  if (index < count) return absl::OkStatus();
  return InvalidArgument(argument, " is ", index, ", but must be 0 to ", count - 1);
}

}  // namespace

std::vector<SequenceId> BlockManager::Batch() {
  const std::lock_guard lock(mutex_);
  const Sequences all = *Select(std::nullopt);
  std::vector<SequenceId> ids(all.size());
  std::ranges::transform(all, ids.begin(), &Sequence::id);
  return ids;
}

absl::StatusOr<std::vector<int32_t>> BlockManager::Lengths(Selection sequences) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(const Sequences selected, Select(sequences));
  std::vector<int32_t> lengths(selected.size());
  std::ranges::transform(selected, lengths.begin(), &Sequence::length);
  return lengths;
}

absl::StatusOr<std::vector<int64_t>> BlockManager::SlotMapping(SequenceId id, uint32_t beam) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(const Sequence* sequence, Find(id));
  KVDEPOT_RETURN_IF_ERROR(CheckIndex("beam", beam, sequence->beams.size()));
  std::vector<int64_t> slots(sequence->length);
  for (uint32_t token = 0; token < sequence->length; ++token) {
    slots[token] = SlotOf(sequence->beams[beam], token);
  }
  return slots;
}

size_t BlockManager::MostBeams(const Sequences& sequences) {
  size_t most = 0;
  for (const Sequence* sequence : sequences) most = std::max(most, sequence->beams.size());
  return most;
}

template <typename T>
absl::StatusOr<Table<T>> BlockManager::Tabulate(Selection ids, size_t rows,
                                                std::optional<uint32_t> max_blocks, auto entry) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(const Sequences selected, Select(ids));
  size_t longest = 0;
  for (const Sequence* sequence : selected) {
    longest = std::max(longest, sequence->beams.front().size());
  }
  const size_t width = max_blocks ? *max_blocks : longest;
  if (const size_t widest = std::max<size_t>(kMaxPromptTokens, longest);
      width < longest || width > widest) {
    return InvalidArgument("max_blocks is ", width, ", but must be from ", longest,
                           ", which the longest sequence has, to ", widest);
  }
  const size_t beams = MostBeams(selected);
  Table<T> table{.shape = {selected.size(), beams, rows, width},
                 .values = std::vector<T>(selected.size() * beams * rows * width)};
  for (size_t i = 0; i < selected.size(); ++i) {
    T* out = table.values.data() + (i * beams * rows * width);
    for (const Blocks& blocks : selected[i]->beams) {
      for (size_t row = 0; row < rows; ++row, out += width) {
        std::ranges::transform(blocks, out,
                               [&](uint32_t block) { return static_cast<T>(entry(row, block)); });
      }
    }
  }
  return table;
}

absl::StatusOr<Table<int32_t>> BlockManager::BlockTable(Selection sequences,
                                                        std::optional<uint32_t> max_blocks) {
  const auto id = [](size_t /*row*/, uint32_t block) { return block; };
  KVDEPOT_ASSIGN_OR_RETURN(Table<int32_t> table, Tabulate<int32_t>(sequences, 1, max_blocks, id));
  table.shape.erase(table.shape.begin() + 2);
  return table;
}

absl::StatusOr<Table<int64_t>> BlockManager::PointerTable(uint32_t pool, uint32_t layer,
                                                          Selection sequences,
                                                          std::optional<uint32_t> max_blocks) {
  KVDEPOT_RETURN_IF_ERROR(CheckIndex("pool", pool, memory_.pools().size()));
  KVDEPOT_RETURN_IF_ERROR(CheckIndex("layer", layer, memory_.pools()[pool].layers().size()));
  const std::array halves = {memory_.AddressesOf(pool, layer, 0),
                             memory_.AddressesOf(pool, layer, 1)};
  return Tabulate<int64_t>(sequences, halves.size(), max_blocks,
                           [&](size_t half, uint32_t block) { return halves[half][block]; });
}

}  // namespace kvdepot::client
