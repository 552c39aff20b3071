#include "core/layout/pool_layout.h"

#include <limits>
#include <numeric>

#include "absl/strings/str_join.h"
#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot {
namespace {

// A checked view's axes, sorted by the part that each plays.
struct Roles {
  Axis planes = {.name = AxisName::kKv, .size = 1, .stride = 0};
  std::vector<Axis> lanes;
  std::vector<Axis> row;
};

Roles AssignRoles(const View& view) {
  Roles roles;
  std::vector<Axis> axes = view.InMemoryOrder();
  std::erase_if(axes, [](const Axis& axis) { return axis.name == AxisName::kBlock; });
  if (!axes.empty() && axes.front().name == AxisName::kKv) {
    roles.planes = axes.front();
    axes.erase(axes.begin());
  }
  auto row = axes.begin();
  if (auto token = std::ranges::find(axes, AxisName::kToken, &Axis::name); token != axes.end()) {
    roles.lanes.assign(axes.begin(), token);
    row = token + 1;
  }
  roles.row.assign(row, axes.end());
  return roles;
}

std::string Shape(const std::vector<Axis>& axes) {
  return absl::StrJoin(axes, " ", [](std::string* out, const Axis& axis) {
    absl::StrAppend(out, Spelling(axis.name), "=", axis.size);
  });
}

// Appends the planes of a checked view to `layer`.
absl::Status AddPlanes(const View& view, const PoolLayout& pool, LayerLayout& layer) {
  const Roles roles = AssignRoles(view);
  std::span<const Axis> gapped = roles.row;
  uint64_t part_bytes = view.element_bytes;
  while (!gapped.empty() && gapped.back().stride == part_bytes) {
    part_bytes *= gapped.back().size;
    gapped = gapped.first(gapped.size() - 1);
  }
  Plane plane{
      .allocation = view.allocation,
      .offset = view.offset,
      .block_stride = view.Find(AxisName::kBlock).stride,
      .cell_stride = pool.block_cells() > 1 ? view.Find(AxisName::kToken).stride : part_bytes,
      .lanes = Grid(roles.lanes),
      .parts = Grid(gapped),
      .part_bytes = part_bytes};

  layer.strips += roles.planes.size * plane.lanes.size() * plane.parts.size();
  layer.cell_bytes += roles.planes.size * plane.cell_bytes();
  if (roles.planes.size > kMaxKvSize) {
    return InvalidArgument("the kv axis has ", roles.planes.size, " entries, but the limit is ",
                           kMaxKvSize, ": check the order of the axes in layout");
  }
  if (layer.strips > kMaxStripsPerLayer) {
    return InvalidArgument("one token lies in more than ", kMaxStripsPerLayer, " separate places");
  }
  if (layer.cell_bytes > kMaxCellBytesPerLayer) {
    return InvalidArgument("one token or opaque block has more than ", kMaxCellBytesPerLayer,
                           " bytes");
  }

  const std::string geometry = absl::StrCat(
      view.dtype.size(), ":", view.dtype, " bytes=", view.element_bytes, " cell=", pool.cell_size(),
      " tile=", roles.lanes.empty() ? 1 : pool.tile_cells(), " lanes(", Shape(roles.lanes),
      ") row(", Shape(roles.row), ");");
  for (uint64_t i = 0; i < roles.planes.size; ++i) {
    layer.planes.push_back(plane);
    layer.geometry += geometry;
    plane.offset += roles.planes.stride;
  }
  return absl::OkStatus();
}

// How a checked view divides into slots.
struct Paging {
  uint64_t blocks;
  uint64_t token_axis;  // 0 if there is none

  explicit Paging(const View& view)
      : blocks(std::max<uint64_t>(view.Find(AxisName::kBlock).size, 1)),
        token_axis(view.Find(AxisName::kToken).size) {}
  bool operator==(const Paging&) const = default;
};

// Checks every view, and that they agree on how they are paged.
absl::StatusOr<Paging> CheckViews(const PoolViews& views,
                                  std::span<const uint64_t> allocation_bytes) {
  if (views.layers.empty() || views.layers.size() > kMaxLayers) {
    return InvalidArgument("kv has ", views.layers.size(), " layers, but needs 1 to ", kMaxLayers);
  }
  for (size_t i = 0; i < views.layers.size(); ++i) {
    const std::vector<View>& layer = views.layers[i];
    if (layer.empty() || layer.size() > kMaxViewsPerLayer) {
      return InvalidArgument("kv[", i, "] has ", layer.size(), " tensors, but needs 1 to ",
                             kMaxViewsPerLayer);
    }
    for (const View& view : layer) {
      KVDEPOT_RETURN_IF_ERROR(WithContext(view.Check(allocation_bytes), "kv[", i, "]"));
      if (Paging(view) != Paging(views.layers.front().front())) {
        return InvalidArgument("kv[", i, "] differs from kv[0] in its block axis or token axis");
      }
    }
  }
  return Paging(views.layers.front().front());
}

}  // namespace

Grid::Grid(std::span<const Axis> axes) {
  for (const Axis& axis : axes) {
    size_ *= axis.size;
    if (!axes_.empty() && axes_.back().stride == axis.size * axis.stride) {
      axes_.back().size *= axis.size;
      axes_.back().stride = axis.stride;
    } else {
      axes_.push_back(axis);
    }
  }
}

absl::StatusOr<PoolLayout> PoolLayout::Make(const PoolViews& views,
                                            std::span<const uint64_t> allocation_bytes,
                                            uint32_t chunk_size) {
  if (chunk_size == 0 || chunk_size > kMaxChunkSize) {
    return InvalidArgument("chunk_size is ", chunk_size, ", but must be 1 to ", kMaxChunkSize);
  }
  KVDEPOT_ASSIGN_OR_RETURN(const Paging paging, CheckViews(views, allocation_bytes));
  const bool opaque = paging.token_axis == 0;
  const uint64_t block_size = opaque ? views.block_size : paging.token_axis;
  if (block_size == 0) return InvalidArgument("a layout with no token axis needs block_size");
  if (views.block_size != 0 && views.block_size != block_size) {
    return InvalidArgument("block_size is ", views.block_size, ", but the token axis has ",
                           block_size, " entries");
  }
  if (opaque && chunk_size % block_size != 0) {
    return InvalidArgument("chunk_size is ", chunk_size, ", but a layout with no token axis needs ",
                           "a multiple of block_size (", block_size, ")");
  }
  constexpr uint64_t kMaxSlots = std::numeric_limits<int32_t>::max();
  if (paging.blocks > kMaxSlots / block_size) {
    return InvalidArgument("kv has more than ", kMaxSlots, " slots");
  }

  PoolLayout pool;
  pool.blocks_ = static_cast<uint32_t>(paging.blocks);
  pool.block_size_ = static_cast<uint32_t>(block_size);
  pool.cell_size_ = opaque ? pool.block_size_ : 1;
  pool.tile_cells_ = chunk_size % block_size == 0 ? pool.block_cells() : chunk_size;
  KVDEPOT_RETURN_IF_ERROR(pool.SetNeed(views, opaque));
  KVDEPOT_RETURN_IF_ERROR(pool.SetSteps(views));
  for (const std::vector<View>& layer_views : views.layers) {
    LayerLayout layer;
    for (const View& view : layer_views) {
      KVDEPOT_RETURN_IF_ERROR(
          WithContext(AddPlanes(view, pool, layer), "kv[", pool.layers_.size(), "]"));
    }
    for (Plane& plane : layer.planes) {
      plane.cell_bytes_before = pool.cell_bytes_;
      pool.cell_bytes_ += plane.cell_bytes();
      pool.tiled_ |= plane.lanes.size() > 1;
    }
    pool.layers_.push_back(std::move(layer));
  }
  return pool;
}

absl::Status PoolLayout::SetNeed(const PoolViews& views, bool opaque) {
  if (views.recurrent && (!opaque || views.window > 0)) {
    return InvalidArgument("a recurrent pool has no window, and no token axis in its layout");
  }
  if (views.recurrent) need_ = {.kind = Need::Kind::kState, .tokens = block_size_};
  if (views.window > 0) need_ = {.kind = Need::Kind::kWindow, .tokens = views.window};
  return absl::OkStatus();
}

absl::Status PoolLayout::SetSteps(const PoolViews& views) {
  steps_ = views.steps;
  if (steps_.empty()) {
    steps_.resize(views.layers.size());
    std::iota(steps_.begin(), steps_.end(), 0);
  }
  if (steps_.size() != views.layers.size() || steps_.back() >= kMaxLayers ||
      std::ranges::adjacent_find(steps_, std::greater_equal()) != steps_.end()) {
    return InvalidArgument("steps must have one number for each of the ", views.layers.size(),
                           " layers, ascending and below ", kMaxLayers);
  }
  for (uint32_t layer = 0; layer < steps_.size(); ++layer)
    layers_in_.resize(steps_[layer] + 1, layer);
  layers_in_.push_back(static_cast<uint32_t>(steps_.size()));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PoolLayout>> PoolLayout::MakeAll(
    std::span<const PoolViews> pools, std::span<const uint64_t> allocation_bytes,
    uint32_t chunk_size) {
  if (pools.empty() || pools.size() > kMaxPools) {
    return InvalidArgument("there are ", pools.size(), " pools, but there must be 1 to ",
                           kMaxPools);
  }
  std::vector<PoolLayout> layouts;
  for (const PoolViews& views : pools) {
    absl::StatusOr<PoolLayout> layout = Make(views, allocation_bytes, chunk_size);
    if (!layout.ok()) {
      return pools.size() == 1 ? layout.status()
                               : WithContext(layout.status(), "pool ", layouts.size());
    }
    layouts.push_back(*std::move(layout));
  }
  return layouts;
}

uint32_t CountSteps(std::span<const PoolLayout> pools) {
  uint32_t steps = 0;
  for (const PoolLayout& pool : pools) {
    steps = std::max(steps, pool.StepOf(static_cast<uint32_t>(pool.layers().size() - 1)) + 1);
  }
  return steps;
}

uint32_t CommonCellSize(std::span<const PoolLayout> pools) {
  uint32_t tokens = 1;
  for (const PoolLayout& pool : pools) tokens = std::lcm(tokens, pool.cell_size());
  return tokens;
}

}  // namespace kvdepot
