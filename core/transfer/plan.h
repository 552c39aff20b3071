#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/device/device.h"
#include "core/layout/pool_layout.h"
#include "core/layout/slots.h"
#include "core/pool/extent.h"
#include "core/transfer/feed.h"

namespace kvdepot {

// What a transfer copies: which slots of which pools go with which extents. It knows nothing of how
// the extents were found, or of who fills them.
//
// Slots are merged once into *runs*, and those are grouped into *segments* of bounded size. Each
// *step* moves a layer of every segment whose pool has one then. Pieces are made from the runs only
// as a batch is about to be copied, by the thread that copies it.
class Plan {
 public:
  // An extent that holds the `held` tokens of a prompt, of which the `moved` are to be copied.
  // Both ranges are whole cells. With no extent, the feed supplies them.
  struct Part {
    std::shared_ptr<Extent> extent;
    TokenRange held;
    TokenRange moved;
    // Where in the extent the moved ones start, if they are not in their place among the held.
    std::optional<uint32_t> place = {};
  };

  // What becomes of a store that a retrieve reads from.
  enum class Fate : uint8_t { kOpen, kCommitted, kAbandoned };

  struct Position {
    uint32_t step = 0;
    uint32_t segment = 0;

    auto operator<=>(const Position&) const = default;
  };

  // `addresses` are those of the allocations that `pools` name. Both must outlive the plan.
  Plan(Direction direction, std::span<const PoolLayout> pools, std::span<const uint64_t> addresses)
      : direction_(direction), pools_(pools), addresses_(addresses), steps_(CountSteps(pools)) {}

  // Adds the work in pool number `pool`. `slots` must have been checked for the tokens moved.
  void Add(uint32_t pool, const Slots& slots, std::span<const Part> parts);

  // Leaves out all other steps. Before any Add().
  void KeepOnly(uint32_t step) {
    first_step_ = step;
    steps_ = step + 1;
  }

  Position first() const { return {.step = first_step_, .segment = 0}; }
  Direction direction() const { return direction_; }
  bool empty() const { return segments_.empty(); }
  uint32_t steps() const { return steps_; }
  uint64_t bytes() const { return bytes_; }

  // For a retrieve that has parts with no extent.
  void set_feed(std::shared_ptr<Feed> feed) { feed_ = std::move(feed); }
  const std::shared_ptr<Feed>& feed() const { return feed_; }
  // The number of the first of the feed's slices that is still needed at `position`.
  uint64_t FedBefore(Position position) const;

  // Holds the last step back until `extent`, of pool number `pool`, is full or has failed.
  void EndAfter(uint32_t pool, std::shared_ptr<Extent> extent);
  // Holds it back until a store is committed, and fails if that is abandoned.
  void EndAfter(std::shared_ptr<const std::atomic<Fate>> fate) { fate_ = std::move(fate); }

  // How far its sources are ready to be read. One thread at a time.
  Position Ready();
  // Whether that has found a source that will never be.
  bool failed() const { return failed_; }

  // The leading `steps` have landed. After a store, that much of its extents is ready.
  void MarkDone(uint32_t steps) const;

  // The end of a batch that starts at `from`, takes about as long as a copy of `budget` bytes, and
  // ends by `limit`, which must be past `from`.
  Position Advance(Position from, Position limit, uint64_t budget) const;

  void AppendPieces(Position from, Position to, std::vector<Piece>& pieces) const;

 private:
  struct Target {
    std::shared_ptr<Extent> extent;
    const PoolLayout* pool;
    uint32_t cells;
  };

  // Cells that are neighbours in one block, and in one tile of an extent.
  struct Run {
    uint32_t block;
    uint32_t cell_in_block;
    uint32_t target;
    uint32_t cell_in_extent;
    uint32_t cells;
  };

  struct Segment {
    const PoolLayout* pool;
    uint32_t first_run;
    uint32_t runs;
    uint32_t cells;
    // A segment that is fed has just one target, which comes after this many other such.
    bool fed;
    uint32_t fed_before;
  };

  void AddRuns(const PoolLayout& pool, const Slots& slots, const Part& part);
  Position Next(Position position) const;
  bool IsReady(Position position);
  void AppendPlane(const Segment& segment, const Plane& plane, Feed::Slice fed,
                   std::vector<Piece>& pieces) const;

  Direction direction_;
  std::span<const PoolLayout> pools_;
  std::span<const uint64_t> addresses_;
  uint32_t first_step_ = 0;
  uint32_t steps_;
  uint64_t bytes_ = 0;
  std::vector<Target> targets_;
  std::vector<Run> runs_;
  std::vector<Segment> segments_;

  std::shared_ptr<Feed> feed_;
  uint32_t fed_targets_ = 0;
  std::vector<Target> ends_after_;
  std::shared_ptr<const std::atomic<Fate>> fate_;
  bool all_ready_ = true;  // when they were added
  Position ready_;
  bool failed_ = false;
};

// Copies the first `tokens` of one extent of `pool` to another, where the two hold `from_tokens`
// and `to_tokens`.
void CopyLeadingTokens(const PoolLayout& pool, uint32_t tokens, const Extent& from,
                       uint32_t from_tokens, const Extent& to, uint32_t to_tokens);

}  // namespace kvdepot
