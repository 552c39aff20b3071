// Small pools and prompts for the unit tests.
#pragma once

#include <numeric>
#include <vector>

#include "core/keys/key_chain.h"
#include "core/layout/pool_layout.h"
#include "core/pool/host_pool.h"

namespace kvdepot {

// A contiguous view of one-byte elements. Only the axes' names and sizes are used.
inline View Contiguous(std::vector<Axis> axes, uint64_t offset = 0) {
  uint64_t stride = 1;
  for (size_t i = axes.size(); i-- > 0; stride *= axes[i].size) axes[i].stride = stride;
  return {.offset = offset, .dtype = "uint8", .element_bytes = 1, .axes = std::move(axes)};
}

// `layers` of [block, token, dim], one after another in one allocation.
inline std::vector<PoolLayout> PlainPool(uint64_t layers, uint64_t blocks, uint64_t block_size,
                                         uint64_t width, uint32_t chunk_size) {
  const uint64_t layer_bytes = blocks * block_size * width;
  PoolViews views;
  for (uint64_t i = 0; i < layers; ++i) {
    views.layers.push_back({Contiguous(
        {{AxisName::kBlock, blocks}, {AxisName::kToken, block_size}, {AxisName::kDim, width}},
        i * layer_bytes)});
  }
  return {PoolLayout::Make(views, std::vector{layers * layer_bytes}, chunk_size).value()};
}

inline std::vector<uint32_t> Count(uint32_t size, uint32_t from = 0) {
  std::vector<uint32_t> values(size);
  std::iota(values.begin(), values.end(), from);
  return values;
}

inline std::unique_ptr<HostPool> PoolOfPages(uint64_t pages) {
  return HostPool::Create(pages * HostPool::kPageBytes).value();
}

}  // namespace kvdepot
