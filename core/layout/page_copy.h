#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// Names one of an attachment's host pages. The epoch is above 0, and tells one use of the page from
// another.
using PageHandle = uint64_t;
inline PageHandle HandleOf(uint32_t epoch, uint32_t page) {
  return (uint64_t{epoch} << 32U) | page;
}
inline uint32_t EpochOf(PageHandle handle) { return static_cast<uint32_t>(handle >> 32U); }
inline uint32_t PageOf(PageHandle handle) { return static_cast<uint32_t>(handle); }

// Checks that `pools` can have `count` host pages, each a block of every one of them.
absl::Status CheckHostPages(std::span<const PoolLayout> pools, uint32_t count);

// A copy between blocks and host pages, in pairs. Does not own the numbers.
struct PageCopy {
  std::span<const uint32_t> blocks;
  std::span<const PageHandle> pages;
  // For a load, the only step to move.
  std::optional<uint32_t> layer = {};
  std::optional<uint32_t> block_quota = {};

  absl::Status Check(Direction direction, std::span<const PoolLayout> pools,
                     uint32_t host_pages) const;
};

}  // namespace kvdepot
