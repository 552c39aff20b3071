// A paged allocator for a worker that has none of its own. docs/blocks.md has an example.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/blocks/allocator.h"
#include "client/blocks/memory.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/names/name.h"

namespace kvdepot::client {

class Cache;
class Transfer;

// The caller's name for a sequence.
using SequenceId = uint64_t;

inline constexpr uint32_t kMaxBeams = 1024;

// Row-major, with the sequence and the beam as its first two axes.
template <typename T>
struct Table {
  std::vector<size_t> shape;
  std::vector<T> values;
};

// Hands out the blocks of a BlockMemory to sequences. A sequence has one or more beams of one
// length, which share the blocks that they have in common. The *batch* is all sequences, in the
// order that they came.
//
// InvalidArgument, and ResourceExhausted for a lack of blocks, change nothing. After Internal, the
// GPU has failed and new blocks may hold anything.
//
// A `stream` is the one on which the worker uses the blocks. Zeroing and copying are queued on it.
// What a call costs depends only on the sequences that it is about. Thread-safe.
class BlockManager : Immovable {
 public:
  // Some sequences, in the order wanted, or else the batch.
  using Selection = std::optional<std::span<const SequenceId>>;

  struct Swap {
    SequenceId sequence = 0;
    // For each beam, as many tokens.
    std::vector<std::span<const uint32_t>> tokens;
    // As in a Prompt.
    std::string_view salt = {};
    std::string_view adapter = {};
    std::vector<Media> media = {};
    // For each beam's transfer, as in Transfer::Wait().
    std::optional<Duration> timeout = std::nullopt;
    cuda::StreamHandle stream = 0;
    // Of a handoff or a prefix, which pins it from the swap out to the swap in. Beam n after the
    // first has the id with "/n" added.
    std::optional<Name> name = {};
  };

  // With `zero`, every new block is zeroed.
  BlockManager(BlockMemory memory, bool zero)
      : memory_(std::move(memory)), zero_(zero), allocator_(memory_.blocks()) {}

  uint32_t block_size() const { return memory_.block_size(); }
  uint32_t blocks() const { return memory_.blocks(); }
  uint32_t FreeBlocks();
  std::vector<SequenceId> Batch();

  // Puts a sequence at the end of the batch. Its beams share all blocks, an unfull one too, so its
  // context is written once.
  absl::Status Add(SequenceId id, uint32_t context_length, uint32_t beams = 1,
                   cuda::StreamHandle stream = 0);

  absl::Status Free(SequenceId id);

  // Frees the `finished`, and grows each beam of the other selected sequences by a token. A beam
  // takes a block at a boundary, and a copy of an unfull block that it shares.
  // Returns the new tokens' slots as [sequence, beam], with -1 where there is no such beam.
  absl::StatusOr<Table<int64_t>> Step(std::span<const SequenceId> finished = {},
                                      Selection sequences = std::nullopt,
                                      cuda::StreamHandle stream = 0);

  // Makes beam i what beam `parents[i]` was. The number of beams may change. Copies nothing.
  absl::Status Reorder(SequenceId id, std::span<const uint32_t> parents);

  absl::StatusOr<std::vector<int32_t>> Lengths(Selection sequences = std::nullopt);

  // A slot for each token of one beam.
  absl::StatusOr<std::vector<int64_t>> SlotMapping(SequenceId id, uint32_t beam = 0);

  // Block ids as [sequence, beam, max_blocks], 0 where unused. By default no wider than needed.
  absl::StatusOr<Table<int32_t>> BlockTable(Selection sequences = std::nullopt,
                                            std::optional<uint32_t> max_blocks = std::nullopt);

  // Likewise, the addresses of one layer's K and V as [sequence, beam, 2, max_blocks].
  absl::StatusOr<Table<int64_t>> PointerTable(uint32_t pool, uint32_t layer,
                                              Selection sequences = std::nullopt,
                                              std::optional<uint32_t> max_blocks = std::nullopt);

  // For both swaps, `cache` must be attached to the same pools. They block, but hold up no other
  // thread's calls, to which the sequence is out of the batch meanwhile.

  // Stores the given tokens, whose KV must have been written, and then frees the sequence whether
  // or not the cache took them. Returns the leading tokens that it holds of each beam.
  absl::StatusOr<std::vector<uint32_t>> SwapOut(Cache& cache, const Swap& swap);

  // Adds a sequence as long as the tokens, whose beams share a block where their tokens agree up to
  // its end. Returns the leading tokens that came back in each beam: the rest are to be computed.
  //
  // After an error there is no such sequence. DeadlineExceeded or Cancelled may leave the daemon
  // writing its blocks, which then become free by themselves once it has stopped.
  absl::StatusOr<std::vector<uint32_t>> SwapIn(Cache& cache, const Swap& swap);

 private:
  using Blocks = std::vector<uint32_t>;
  using Fills = std::vector<BlockMemory::Fill>;

  // Each beam has just enough blocks for `length`, and one reference to each. Beams that share a
  // block share all before it. No two sequences share one.
  struct Sequence {
    SequenceId id = 0;
    uint32_t length = 0;
    std::vector<Blocks> beams;
    // While set, only the thread that swaps it may touch it.
    bool swapping = false;
  };
  using Sequences = std::vector<Sequence*>;

  // Blocks that a retrieve may still write.
  struct SetAside {
    std::shared_ptr<Transfer> retrieve;
    std::vector<Blocks> beams;
  };

  // These need `mutex_`.
  absl::StatusOr<Sequence*> Find(SequenceId id, const char* argument = "sequence");
  absl::StatusOr<Sequences> Select(Selection ids, const char* argument = "sequences");
  absl::Status CheckUnused(SequenceId id) const;
  // Whether there are `needed` blocks, once those of `leaving` are free.
  absl::Status CheckRoom(uint64_t needed, const Sequences& leaving = {});
  uint32_t TakeBlock(Fills& fills);
  Blocks Share(std::span<const uint32_t> blocks);
  void Release(const std::vector<Blocks>& beams);
  void Grow(Sequence& sequence, Fills& fills);
  Sequence& Insert(Sequence sequence);
  void Erase(const Sequence& sequence);
  void Reclaim();

  absl::StatusOr<Sequence*> BeginSwapOut(const Swap& swap);
  absl::StatusOr<Sequence*> BeginSwapIn(const Swap& swap, Fills& fills);

  int64_t SlotOf(const Blocks& blocks, uint32_t token) const;
  static size_t MostBeams(const Sequences& sequences);
  // [sequence, beam, rows, max_blocks], of `entry(row, block)`.
  template <typename T>
  absl::StatusOr<Table<T>> Tabulate(Selection ids, size_t rows, std::optional<uint32_t> max_blocks,
                                    auto entry);

  const BlockMemory memory_;
  const bool zero_;

  std::mutex mutex_;
  BlockAllocator allocator_;
  std::list<Sequence> batch_;
  absl::flat_hash_map<SequenceId, std::list<Sequence>::iterator> by_id_;
  std::vector<SetAside> set_aside_;
};

}  // namespace kvdepot::client
