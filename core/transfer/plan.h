#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/device/device.h"
#include "core/layout/pool_layout.h"
#include "core/layout/slots.h"
#include "core/pool/extent.h"

namespace kvdepot {

// What a transfer copies: which slots of which pools go with which extents. It knows nothing of how
// the extents were found, or of who fills them.
//
// The work is a grid. Each *step* moves one layer of every *segment*, which is a bounded range of
// one extent's tokens. Slots are merged into runs once; pieces are made from the runs only as a
// batch is about to be copied, by the thread that copies it.
class Plan {
 public:
  struct Position {
    uint32_t step = 0;
    uint32_t segment = 0;

    auto operator<=>(const Position&) const = default;
  };

  // `addresses` are those of the allocations that `pools` name. Both must outlive the plan.
  Plan(std::span<const PoolLayout> pools, std::span<const uint64_t> addresses)
      : pools_(pools), addresses_(addresses), steps_(CountSteps(pools)) {}

  // Copies the `moved` tokens of an extent that holds the `held` tokens of pool number `pool`.
  // Both ranges are whole cells, and `slots` must have been checked for the moved ones.
  void Add(uint32_t pool, const std::shared_ptr<Extent>& extent, TokenRange held, TokenRange moved,
           const Slots& slots);

  bool empty() const { return segments_.empty(); }
  uint32_t steps() const { return steps_; }
  uint64_t bytes() const { return bytes_; }

  // The leading steps for which all extents are ready to be read.
  uint32_t ReadySteps() const;
  // For a store: the leading `steps` have landed.
  void MarkReady(uint32_t steps) const;

  // The end of a batch that starts at `from`, takes about as long as a copy of `budget` bytes, and
  // stays before `step_limit`, which must be past `from`.
  Position Advance(Position from, uint32_t step_limit, uint64_t budget) const;

  void AppendPieces(Position from, Position to, std::vector<Piece>& pieces) const;

 private:
  // Cells that are neighbours in one block, and in one tile of the extent.
  struct Run {
    uint32_t block;
    uint32_t cell_in_block;
    uint32_t cell_in_extent;
    uint32_t cells;
  };

  struct Segment {
    std::shared_ptr<Extent> extent;
    const PoolLayout* pool;
    uint32_t extent_cells;
    uint32_t cells;
    uint32_t first_run;
    uint32_t runs;
  };

  Position Next(Position position) const;
  void AppendPlane(const Segment& segment, const Plane& plane, std::vector<Piece>& pieces) const;

  std::span<const PoolLayout> pools_;
  std::span<const uint64_t> addresses_;
  uint32_t steps_;
  uint64_t bytes_ = 0;
  std::vector<Run> runs_;
  std::vector<Segment> segments_;
  std::vector<uint32_t> unready_;  // the segments whose extents were not full when they were added
};

// Copies the first `tokens` of one extent of `pool` to another, where the two hold `from_tokens`
// and `to_tokens`.
void CopyLeadingTokens(const PoolLayout& pool, uint32_t tokens, const Extent& from,
                       uint32_t from_tokens, const Extent& to, uint32_t to_tokens);

}  // namespace kvdepot
