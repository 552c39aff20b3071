#include "core/tier/chunk_shape.h"

#include <algorithm>

#include "core/base/limits.h"

namespace kvdepot {

ChunkShape ChunkShape::Of(std::span<const PoolLayout> pools, uint32_t tokens) {
  ChunkShape shape;
  auto& groups = shape.groups_;
  for (uint32_t pool = 0; pool < pools.size(); ++pool) {
    const uint64_t cells = tokens / pools[pool].cell_size();
    for (const LayerLayout& layer : pools[pool].layers()) {
      const uint64_t bytes = cells * layer.cell_bytes;
      if (groups.empty() || groups.back().pool != pool || groups.back().slice_bytes != bytes) {
        groups.push_back({.pool = pool, .layers = 0, .slice_bytes = bytes});
      }
      ++groups.back().layers;
    }
  }
  return shape;
}

std::optional<ChunkShape> ChunkShape::FromGroups(std::span<const Group> groups) {
  if (groups.empty() || groups.front().pool != 0) return std::nullopt;
  uint32_t pool = 0;
  uint64_t layers = 0;
  for (const Group& group : groups) {
    if (group.pool == pool + 1) {
      ++pool;
      layers = 0;
    }
    layers += group.layers;
    if (group.pool != pool || pool >= kMaxPools || group.layers == 0 || layers > kMaxLayers ||
        group.slice_bytes == 0 || group.slice_bytes > kMaxCellBytesPerLayer * kMaxChunkSize) {
      return std::nullopt;
    }
  }
  ChunkShape shape;
  shape.groups_.assign(groups.begin(), groups.end());
  return shape;
}

uint32_t ChunkShape::SlicesBefore(uint32_t pool) const {
  uint32_t slices = 0;
  for (const Group& group : groups_) slices += group.pool < pool ? group.layers : 0;
  return slices;
}

uint64_t ChunkShape::Offset(uint32_t pool, uint32_t layer) const {
  uint64_t offset = 0;
  for (const Group& group : groups_) {
    const uint32_t layers = group.pool == pool ? std::min(layer, group.layers) : 0;
    offset += layers * group.slice_bytes;
    layer -= layers;
  }
  return offset;
}

uint64_t ChunkShape::Bytes() const {
  uint64_t bytes = 0;
  for (const Group& group : groups_) bytes += group.layers * group.slice_bytes;
  return bytes;
}

uint64_t ChunkShape::StagingBytes() const {
  const bool aligned = std::ranges::all_of(
      groups_, [](const Group& group) { return group.slice_bytes % kIoBlockBytes == 0; });
  return std::ranges::max(groups_, {}, &Group::slice_bytes).slice_bytes +
         (aligned ? 0 : kIoBlockBytes);
}

}  // namespace kvdepot
