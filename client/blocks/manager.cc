// The calls that change who has which block. Each checks all that can fail before it changes any.

#include "client/blocks/manager.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/layout/slots.h"

namespace kvdepot::client {
namespace {

absl::Status CheckBeams(size_t beams, const char* what) {
  if (beams >= 1 && beams <= kMaxBeams) return absl::OkStatus();
  return InvalidArgument(what, " is ", beams, ", but must be 1 to ", kMaxBeams);
}

// Of the beams that share an unfull block, one keeps it.
size_t BlocksToGrow(const std::vector<std::vector<uint32_t>>& beams, bool at_boundary) {
  if (at_boundary) return beams.size();
  if (beams.size() == 1) return 0;
  absl::flat_hash_set<uint32_t> last;
  for (const std::vector<uint32_t>& blocks : beams) last.insert(blocks.back());
  return beams.size() - last.size();
}

}  // namespace

uint32_t BlockManager::FreeBlocks() {
  const std::lock_guard lock(mutex_);
  Reclaim();
  return allocator_.free_blocks();
}

absl::Status BlockManager::Add(SequenceId id, uint32_t context_length, uint32_t beams,
                               cuda::StreamHandle stream) {
  KVDEPOT_RETURN_IF_ERROR(CheckBeams(beams, "beams"));
  const uint32_t needed = DivideRoundingUp(context_length, block_size());
  const std::lock_guard lock(mutex_);
  KVDEPOT_RETURN_IF_ERROR(CheckUnused(id));
  KVDEPOT_RETURN_IF_ERROR(CheckRoom(needed));

  Fills fills;
  Sequence& sequence = Insert({.id = id, .length = context_length, .beams = {Blocks(needed)}});
  for (uint32_t& block : sequence.beams.front()) block = TakeBlock(fills);
  while (sequence.beams.size() < beams) sequence.beams.push_back(Share(sequence.beams.front()));
  return memory_.Apply(fills, stream);
}

absl::Status BlockManager::Free(SequenceId id) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(const Sequence* sequence, Find(id));
  Erase(*sequence);
  return absl::OkStatus();
}

absl::StatusOr<Table<int64_t>> BlockManager::Step(std::span<const SequenceId> finished,
                                                  Selection sequences, cuda::StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(const Sequences leaving, Select(finished, "finished"));
  KVDEPOT_ASSIGN_OR_RETURN(Sequences growing, Select(sequences));
  const absl::flat_hash_set<const Sequence*> left(leaving.begin(), leaving.end());
  std::erase_if(growing, [&](const Sequence* sequence) { return left.contains(sequence); });
  uint64_t needed = 0;
  for (const Sequence* sequence : growing) {
    needed += BlocksToGrow(sequence->beams, sequence->length % block_size() == 0);
  }
  KVDEPOT_RETURN_IF_ERROR(CheckRoom(needed, leaving));

  const size_t beams = MostBeams(growing);
  Table<int64_t> slots{.shape = {growing.size(), beams},
                       .values = std::vector<int64_t>(growing.size() * beams, -1)};
  Fills fills;
  for (const Sequence* sequence : leaving) Erase(*sequence);
  for (size_t row = 0; row < growing.size(); ++row) {
    Sequence& sequence = *growing[row];
    Grow(sequence, fills);
    for (size_t beam = 0; beam < sequence.beams.size(); ++beam) {
      slots.values[(row * beams) + beam] = SlotOf(sequence.beams[beam], sequence.length - 1);
    }
  }
  KVDEPOT_RETURN_IF_ERROR(memory_.Apply(fills, stream));
  return slots;
}

absl::Status BlockManager::Reorder(SequenceId id, std::span<const uint32_t> parents) {
  KVDEPOT_RETURN_IF_ERROR(CheckBeams(parents.size(), "the length of parents"));
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(Sequence* const sequence, Find(id));
  for (size_t i = 0; i < parents.size(); ++i) {
    if (parents[i] < sequence->beams.size()) continue;
    return InvalidArgument("parents[", i, "] is ", parents[i], ", but sequence ", id, " has ",
                           sequence->beams.size(), " beams");
  }
  std::vector<Blocks> beams;
  beams.reserve(parents.size());
  for (const uint32_t parent : parents) beams.push_back(Share(sequence->beams[parent]));
  Release(std::exchange(sequence->beams, std::move(beams)));
  return absl::OkStatus();
}

absl::StatusOr<BlockManager::Sequence*> BlockManager::Find(SequenceId id, const char* argument) {
  const auto found = by_id_.find(id);
  if (found != by_id_.end() && !found->second->swapping) return &*found->second;
  return InvalidArgument(argument, " names ", id, ", which is ",
                         found == by_id_.end() ? "not in the batch" : "being swapped");
}

absl::StatusOr<BlockManager::Sequences> BlockManager::Select(Selection ids, const char* argument) {
  Sequences selected;
  if (!ids) {
    for (Sequence& sequence : batch_) {
      if (!sequence.swapping) selected.push_back(&sequence);
    }
    return selected;
  }
  absl::flat_hash_set<SequenceId> seen(ids->size());
  for (const SequenceId id : *ids) {
    if (!seen.insert(id).second) return InvalidArgument(argument, " names ", id, " twice");
    KVDEPOT_ASSIGN_OR_RETURN(selected.emplace_back(), Find(id, argument));
  }
  return selected;
}

absl::Status BlockManager::CheckUnused(SequenceId id) const {
  if (!by_id_.contains(id)) return absl::OkStatus();
  return InvalidArgument("sequence names ", id, ", which is in use: free it first");
}

absl::Status BlockManager::CheckRoom(uint64_t needed, const Sequences& leaving) {
  if (needed <= allocator_.free_blocks()) return absl::OkStatus();
  Reclaim();
  absl::flat_hash_set<uint32_t> freed;
  for (const Sequence* sequence : leaving) {
    for (const Blocks& blocks : sequence->beams) freed.insert(blocks.begin(), blocks.end());
  }
  const uint64_t room = allocator_.free_blocks() + freed.size();
  if (needed <= room) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("out of blocks: ", needed, " needed, but ", room,
                                                   " of ", blocks(),
                                                   " free. Free a sequence, or swap one out"));
}

uint32_t BlockManager::TakeBlock(Fills& fills) {
  const uint32_t block = allocator_.Take();
  if (zero_) fills.push_back({.to = block});
  return block;
}

BlockManager::Blocks BlockManager::Share(std::span<const uint32_t> blocks) {
  for (const uint32_t block : blocks) allocator_.Share(block);
  return {blocks.begin(), blocks.end()};
}

void BlockManager::Release(const std::vector<Blocks>& beams) {
  // Backwards, so that they are taken again in order, and neighbours are zeroed in one write.
  for (const Blocks& blocks : beams) {
    for (const uint32_t block : blocks | std::views::reverse) allocator_.Release(block);
  }
}

void BlockManager::Grow(Sequence& sequence, Fills& fills) {
  const bool at_boundary = sequence.length++ % block_size() == 0;
  for (Blocks& blocks : sequence.beams) {
    if (at_boundary) {
      blocks.push_back(TakeBlock(fills));
    } else if (allocator_.IsShared(blocks.back())) {
      const uint32_t shared = std::exchange(blocks.back(), allocator_.Take());
      allocator_.Release(shared);
      fills.push_back({.to = blocks.back(), .from = shared});
    }
  }
}

BlockManager::Sequence& BlockManager::Insert(Sequence sequence) {
  const auto place = batch_.insert(batch_.end(), std::move(sequence));
  by_id_.emplace(place->id, place);
  return *place;
}

void BlockManager::Erase(const Sequence& sequence) {
  Release(sequence.beams);
  batch_.erase(by_id_.extract(sequence.id).mapped());
}

int64_t BlockManager::SlotOf(const Blocks& blocks, uint32_t token) const {
  return Slots::PerBlock(blocks).SlotOf(token, block_size());
}

}  // namespace kvdepot::client
