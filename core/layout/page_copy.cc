#include "core/layout/page_copy.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot {

absl::Status CheckHostPages(std::span<const PoolLayout> pools, uint32_t count) {
  if (count == 0) return absl::OkStatus();
  const uint32_t size = pools.front().block_size();
  if (!std::ranges::all_of(pools, [&](const auto& pool) { return pool.block_size() == size; })) {
    return InvalidArgument("host_pages needs pools of one block size");
  }
  const uint32_t most = std::min(kMaxHostPages, INT32_MAX / size);
  if (count <= most) return absl::OkStatus();
  return InvalidArgument("host_pages is ", count, ", but the limit is ", most);
}

absl::Status PageCopy::Check(Direction direction, std::span<const PoolLayout> pools,
                             uint32_t host_pages) const {
  const bool store = direction == Direction::kStore;
  const char* blocks_name = store ? "src" : "dst";
  const char* pages_name = store ? "dst" : "src";
  if (blocks.size() != pages.size()) {
    return InvalidArgument(blocks_name, " has ", blocks.size(), " blocks, but ", pages_name,
                           " has ", pages.size(), " pages");
  }
  if (blocks.size() * pools.front().block_size() > kMaxPromptTokens) {
    return InvalidArgument("src has more than ", kMaxPromptTokens, " tokens");
  }
  if (layer && store) return InvalidArgument("a writeback takes no layer: it moves them all");
  if (layer && *layer >= CountSteps(pools)) {
    return InvalidArgument("layer is ", *layer, ", but there are ", CountSteps(pools));
  }
  if (block_quota == 0U) return InvalidArgument("block_quota is 0, but must be above that");
  const uint32_t device_blocks = std::ranges::min_element(pools, {}, &PoolLayout::blocks)->blocks();
  absl::flat_hash_set<uint32_t> written;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i] >= device_blocks) {
      return InvalidArgument(blocks_name, "[", i, "] is ", static_cast<int32_t>(blocks[i]),
                             ", but there are ", device_blocks, " blocks");
    }
    if (EpochOf(pages[i]) == 0 || PageOf(pages[i]) >= host_pages) {
      return InvalidArgument(pages_name, "[", i, "] is ", pages[i],
                             ", which is not the handle of one of the ", host_pages, " host pages");
    }
    if (store && !written.insert(PageOf(pages[i])).second) {
      return InvalidArgument("dst[", i, "] names a page for the second time");
    }
  }
  return absl::OkStatus();
}

}  // namespace kvdepot
