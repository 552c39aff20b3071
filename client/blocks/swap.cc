// Moving a sequence to the daemon and back.
//
// The beams go one after another, which costs a round trip for each. Sent together, each would copy
// the chunks that they have in common, and take room in the cache for them.

#include <algorithm>

#include "client/blocks/manager.h"
#include "client/cache.h"
#include "client/offer.h"
#include "core/base/status.h"

namespace kvdepot::client {
namespace {

using Swap = BlockManager::Swap;
using Beams = std::vector<std::vector<uint32_t>>;

Prompt PromptOf(const Swap& swap, size_t beam) {
  return {
      .tokens = swap.tokens[beam], .salt = swap.salt, .adapter = swap.adapter, .media = swap.media};
}

std::optional<Name> NameOf(const Swap& swap, size_t beam) {
  std::optional<Name> name = swap.name;
  if (name && beam > 0) absl::StrAppend(&name->id, "/", beam);
  return name;
}

void ReleaseNames(const Cache& cache, const Swap& swap, size_t beams) {
  for (size_t beam = 0; beam < beams; ++beam) {
    if (const auto name = NameOf(swap, beam)) cache.sequences().Release(*name).IgnoreError();
  }
}

Request RequestOf(const Swap& swap, const Beams& beams, size_t beam) {
  return {.prompt = PromptOf(swap, beam),
          .slots = {Slots::PerBlock(beams[beam])},
          .stream = swap.stream};
}

absl::Status Check(const Swap& swap, const Cache& cache, const BlockMemory& memory) {
  if (!memory.IsThatOf(cache.offer())) {
    return InvalidArgument("cache is not attached to the block manager's pools");
  }
  if (swap.tokens.empty() || swap.tokens.size() > kMaxBeams) {
    return InvalidArgument("tokens has ", swap.tokens.size(), " beams, but needs 1 to ", kMaxBeams);
  }
  for (size_t beam = 1; beam < swap.tokens.size(); ++beam) {
    if (swap.tokens[beam].size() == swap.tokens[0].size()) continue;
    return InvalidArgument("tokens[", beam, "] has ", swap.tokens[beam].size(),
                           " entries, but tokens[0] has ", swap.tokens[0].size());
  }
  if (const std::optional<Name> longest = NameOf(swap, swap.tokens.size() - 1)) {
    if (!longest->pinned()) return InvalidArgument("name must be of a handoff or a prefix");
    KVDEPOT_RETURN_IF_ERROR(longest->Check());
  }
  return PromptOf(swap, 0).Check();
}

// The leading blocks in which two beams have the same tokens. An unfull last one counts.
uint32_t CommonBlocks(const Swap& swap, size_t one, size_t other, uint32_t block_size) {
  const std::span<const uint32_t> tokens = swap.tokens[one];
  const auto common =
      static_cast<uint32_t>(std::ranges::mismatch(tokens, swap.tokens[other]).in1 - tokens.begin());
  return common == tokens.size() ? DivideRoundingUp(common, block_size) : common / block_size;
}

// Tokens that were not reordered with their beams would put one beam's KV under another's keys.
absl::Status CheckTokensFit(const Swap& swap, const Beams& beams, uint32_t block_size) {
  const size_t used = DivideRoundingUp<size_t>(swap.tokens[0].size(), block_size);
  for (size_t beam = 1; beam < beams.size(); ++beam) {
    for (size_t other = 0; other < beam; ++other) {
      const uint32_t differs = CommonBlocks(swap, beam, other, block_size);
      if (differs == used || beams[beam][differs] != beams[other][differs]) continue;
      return InvalidArgument("tokens[", other, "] and tokens[", beam,
                             "] differ in a block that those beams share");
    }
  }
  return absl::OkStatus();
}

// Opaque blocks move only whole.
uint32_t MovableTokens(const Cache& cache, const Swap& swap) {
  return RoundDown(static_cast<uint32_t>(swap.tokens[0].size()), cache.offer().key_space.cell_size);
}

absl::StatusOr<uint32_t> StoreBeam(Cache& cache, const Swap& swap, const Beams& beams,
                                   size_t beam) {
  Request request = RequestOf(swap, beams, beam);
  request.name = NameOf(swap, beam);
  KVDEPOT_ASSIGN_OR_RETURN(const auto store, cache.Store(request));
  KVDEPOT_ASSIGN_OR_RETURN(const Transfer::Result result, store->Wait(swap.timeout));
  if (request.name && result.held_tokens < MovableTokens(cache, swap)) {
    return absl::UnavailableError("no daemon took the sequence, so it was not swapped out");
  }
  return result.held_tokens;
}

absl::StatusOr<std::vector<uint32_t>> StoreBeams(Cache& cache, const Swap& swap,
                                                 const Beams& beams) {
  std::vector<uint32_t> held;
  for (size_t beam = 0; beam < beams.size(); ++beam) {
    const absl::StatusOr<uint32_t> tokens = StoreBeam(cache, swap, beams, beam);
    if (!tokens.ok()) {
      ReleaseNames(cache, swap, beam);
      return tokens.status();
    }
    held.push_back(*tokens);
  }
  return held;
}

// After an error, `unended` is the retrieve that may still write, if there is one.
absl::StatusOr<std::vector<uint32_t>> RetrieveBeams(Cache& cache, const Swap& swap,
                                                    const Beams& beams, uint32_t block_size,
                                                    std::shared_ptr<Transfer>& unended) {
  std::vector<uint32_t> in_place(beams.size());
  for (size_t beam = 0; beam < beams.size(); ++beam) {
    if (in_place[beam] == swap.tokens[beam].size()) continue;
    Request request = RequestOf(swap, beams, beam);
    // Or a retrieve that fails could spoil what an earlier one put in a shared block.
    request.skip_tokens = in_place[beam];
    KVDEPOT_ASSIGN_OR_RETURN(const auto retrieve, cache.Retrieve(request));
    const absl::StatusOr<Transfer::Result> result = retrieve->Wait(swap.timeout);
    if (!result.ok()) {
      if (!retrieve->Cancel(Duration::zero()).ok()) unended = retrieve;
      if (!absl::IsDeadlineExceeded(result.status())) return result.status();
      if (!unended) break;
      return absl::DeadlineExceededError(
          "the daemon has not ended the retrieve, so the sequence was not swapped in. Its blocks "
          "are set aside until the daemon answers or exits");
    }
    if (result->copied.empty()) continue;
    for (size_t other = 0; other < beams.size(); ++other) {
      const uint32_t shared = CommonBlocks(swap, beam, other, block_size) * block_size;
      in_place[other] = std::max(in_place[other], std::min(shared, result->copied.end));
    }
  }
  return in_place;
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> BlockManager::SwapOut(Cache& cache, const Swap& swap) {
  KVDEPOT_RETURN_IF_ERROR(Check(swap, cache, memory_));
  KVDEPOT_ASSIGN_OR_RETURN(Sequence* const sequence, BeginSwapOut(swap));
  absl::StatusOr<std::vector<uint32_t>> held = StoreBeams(cache, swap, sequence->beams);

  const std::lock_guard lock(mutex_);
  sequence->swapping = false;
  if (held.ok()) Erase(*sequence);
  return held;
}

absl::StatusOr<BlockManager::Sequence*> BlockManager::BeginSwapOut(const Swap& swap) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(Sequence* const sequence, Find(swap.sequence));
  if (swap.tokens.size() != sequence->beams.size() || swap.tokens[0].size() > sequence->length) {
    return InvalidArgument("tokens has ", swap.tokens.size(), " beams of ", swap.tokens[0].size(),
                           ", but sequence ", swap.sequence, " has ", sequence->beams.size(),
                           " of ", sequence->length);
  }
  KVDEPOT_RETURN_IF_ERROR(CheckTokensFit(swap, sequence->beams, block_size()));
  sequence->swapping = true;
  return sequence;
}

absl::StatusOr<std::vector<uint32_t>> BlockManager::SwapIn(Cache& cache, const Swap& swap) {
  KVDEPOT_RETURN_IF_ERROR(Check(swap, cache, memory_));
  Fills fills;
  KVDEPOT_ASSIGN_OR_RETURN(Sequence* const sequence, BeginSwapIn(swap, fills));
  std::shared_ptr<Transfer> unended;
  const absl::Status zeroed = memory_.Apply(fills, swap.stream);
  absl::StatusOr<std::vector<uint32_t>> in_place =
      zeroed.ok() ? RetrieveBeams(cache, swap, sequence->beams, block_size(), unended) : zeroed;
  if (in_place.ok() && std::ranges::min(*in_place) >= MovableTokens(cache, swap)) {
    ReleaseNames(cache, swap, swap.tokens.size());
  }

  const std::lock_guard lock(mutex_);
  sequence->swapping = false;
  if (unended) set_aside_.push_back({std::move(unended), std::exchange(sequence->beams, {})});
  if (!in_place.ok()) Erase(*sequence);
  return in_place;
}

absl::StatusOr<BlockManager::Sequence*> BlockManager::BeginSwapIn(const Swap& swap, Fills& fills) {
  const auto length = static_cast<uint32_t>(swap.tokens[0].size());
  const uint32_t blocks = DivideRoundingUp(length, block_size());
  // For each beam, the earlier one with which it has most in common.
  struct Kin {
    size_t beam = 0;
    uint32_t blocks = 0;
  };
  std::vector<Kin> closest(swap.tokens.size());
  uint64_t needed = 0;
  for (size_t beam = 0; beam < closest.size(); ++beam) {
    for (size_t other = 0; other < beam; ++other) {
      const uint32_t common = CommonBlocks(swap, beam, other, block_size());
      if (common > closest[beam].blocks) closest[beam] = {.beam = other, .blocks = common};
    }
    needed += blocks - closest[beam].blocks;
  }

  const std::lock_guard lock(mutex_);
  KVDEPOT_RETURN_IF_ERROR(CheckUnused(swap.sequence));
  KVDEPOT_RETURN_IF_ERROR(CheckRoom(needed));
  Beams beams(closest.size());
  for (size_t beam = 0; beam < beams.size(); ++beam) {
    beams[beam] = Share(std::span(beams[closest[beam].beam]).first(closest[beam].blocks));
    while (beams[beam].size() < blocks) beams[beam].push_back(TakeBlock(fills));
  }
  return &Insert(
      {.id = swap.sequence, .length = length, .beams = std::move(beams), .swapping = true});
}

void BlockManager::Reclaim() {
  std::erase_if(set_aside_, [this](const SetAside& held) {
    const bool ended = held.retrieve->Poll().value_or(false);
    if (ended) Release(held.beams);
    return ended;
  });
}

}  // namespace kvdepot::client
