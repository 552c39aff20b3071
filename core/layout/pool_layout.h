// Turns strides and axis names into address arithmetic, so that no code branches on a layout.
//
// A *cell* is the least that can be moved: a token, or a whole block where the layout has no token
// axis. A *plane* is one view, or its K or V half. Within a plane, the axes that lie outside the
// token axis in memory make *lanes* (the heads of a head-first layout), and those inside it make a
// *row*. An extent holds
//
//     [layer][plane][tile][lane][cell][row]
//
// without padding, where a *tile* is a block's worth of cells. So a whole block of a plane is one
// piece whichever way heads and tokens are ordered. With a single lane the tiles make no
// difference, which is why such layouts share chunks across block sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/layout/need.h"
#include "core/layout/view.h"

namespace kvdepot {

// The offsets of the elements of a few nested axes, in memory order.
class Grid {
 public:
  Grid() = default;
  // `axes` go from outermost to innermost.
  explicit Grid(std::span<const Axis> axes);

  uint64_t size() const { return size_; }
  uint64_t operator[](uint64_t index) const;

 private:
  absl::InlinedVector<Axis, 1> axes_;  // merged where they nest without gaps
  uint64_t size_ = 1;
};

struct Plane {
  uint32_t allocation = 0;
  uint64_t offset = 0;
  uint64_t block_stride = 0;
  uint64_t cell_stride = 0;
  Grid lanes;
  // A row is one part unless it has gaps.
  Grid parts;
  uint64_t part_bytes = 0;
  // Bytes that a cell has in the planes before this one, earlier layers included.
  uint64_t cell_bytes_before = 0;

  uint64_t row_bytes() const { return parts.size() * part_bytes; }
  uint64_t cell_bytes() const { return lanes.size() * row_bytes(); }
  // Whether the rows of neighbouring cells follow each other without a gap.
  bool rows_adjoin() const { return parts.size() == 1 && cell_stride == part_bytes; }
};

struct LayerLayout {
  std::vector<Plane> planes;
  uint64_t cell_bytes = 0;
  // Separate stretches of memory that one cell has.
  uint64_t strips = 0;
  // Element types, shapes and byte order: the layer's share of the identity.
  std::string geometry;
};

// A pool whose every address is known to lie inside its allocation.
class PoolLayout {
 public:
  // `allocation_bytes` are the true sizes of the allocations that the views name.
  static absl::StatusOr<PoolLayout> Make(const PoolViews& views,
                                         std::span<const uint64_t> allocation_bytes,
                                         uint32_t chunk_size);

  // Makes each of `pools`, and checks their number.
  static absl::StatusOr<std::vector<PoolLayout>> MakeAll(std::span<const PoolViews> pools,
                                                         std::span<const uint64_t> allocation_bytes,
                                                         uint32_t chunk_size);

  const std::vector<LayerLayout>& layers() const { return layers_; }
  Need need() const { return need_; }

  uint32_t StepOf(uint32_t layer) const { return steps_[layer]; }
  // The layers that move in the first `steps`.
  uint32_t LayersIn(uint32_t steps) const {
    return layers_in_[std::min<size_t>(steps, layers_in_.size() - 1)];
  }
  std::optional<uint32_t> LayerAt(uint32_t step) const {
    return LayersIn(step + 1) > LayersIn(step) ? std::optional(LayersIn(step)) : std::nullopt;
  }

  uint32_t blocks() const { return blocks_; }
  uint32_t block_size() const { return block_size_; }
  uint64_t slots() const { return uint64_t{blocks_} * block_size_; }

  // Tokens in a cell.
  uint32_t cell_size() const { return cell_size_; }
  uint32_t block_cells() const { return block_size_ / cell_size_; }
  uint32_t tile_cells() const { return tile_cells_; }
  // Whether any plane has lanes, so that tiles matter.
  bool tiled() const { return tiled_; }

  // The size of an extent of `tokens`, which must be whole cells.
  uint64_t ExtentBytes(uint32_t tokens) const { return tokens / cell_size_ * cell_bytes_; }

  // Where a lane's row of `cell` lies in an extent of `cells`. The rest of its tile follows it.
  uint64_t ExtentOffset(const Plane& plane, uint32_t cells, uint32_t cell, uint64_t lane) const;

 private:
  absl::Status SetNeed(const PoolViews& views, bool opaque);
  absl::Status SetSteps(const PoolViews& views);

  std::vector<LayerLayout> layers_;
  Need need_;
  std::vector<uint32_t> steps_;
  std::vector<uint32_t> layers_in_;
  uint32_t blocks_ = 0;
  uint32_t block_size_ = 0;
  uint32_t cell_size_ = 1;
  uint32_t tile_cells_ = 1;
  bool tiled_ = false;
  uint64_t cell_bytes_ = 0;
};

// The steps of a transfer over `pools`. A step moves at most one layer of each.
uint32_t CountSteps(std::span<const PoolLayout> pools);

// The least number of tokens that is whole cells in all of `pools`.
uint32_t CommonCellSize(std::span<const PoolLayout> pools);

inline uint64_t Grid::operator[](uint64_t index) const {
  if (axes_.empty()) return 0;
  uint64_t offset = 0;
  for (size_t i = axes_.size() - 1; i > 0; --i) {
    offset += index % axes_[i].size * axes_[i].stride;
    index /= axes_[i].size;
  }
  return offset + (index * axes_.front().stride);
}

inline uint64_t PoolLayout::ExtentOffset(const Plane& plane, uint32_t cells, uint32_t cell,
                                         uint64_t lane) const {
  uint64_t row = cell;
  if (plane.lanes.size() > 1) {
    const uint32_t tile_begin = cell - (cell % tile_cells_);
    const uint32_t tile = std::min(tile_cells_, cells - tile_begin);
    row = (tile_begin * plane.lanes.size()) + (lane * tile) + (cell - tile_begin);
  }
  return (cells * plane.cell_bytes_before) + (row * plane.row_bytes());
}

}  // namespace kvdepot
