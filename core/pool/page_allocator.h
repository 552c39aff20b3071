#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/inlined_vector.h"

namespace kvdepot {

// Pages that lie side by side.
struct PageRun {
  uint32_t first = 0;
  uint32_t count = 0;
};

using PageList = absl::InlinedVector<PageRun, 2>;

// Hands out numbered pages. Any free page can serve any request, so no room is ever lost to
// fragmentation; but a request gets as few runs as the free pages allow, which keeps copies large
// and page lists short.
//
// Not thread-safe.
class PageAllocator {
 public:
  // No run will cross a multiple of `slab_pages`.
  PageAllocator(uint32_t pages, uint32_t slab_pages);

  // Nothing if fewer than `pages` are free.
  std::optional<PageList> Allocate(uint64_t pages);
  // Takes just these pages. False, and takes none, unless they are all in one free run.
  bool Claim(PageRun run);
  // Also adds pages that it never had.
  void Free(std::span<const PageRun> runs);

  uint32_t free_pages() const { return free_pages_; }

 private:
  void Insert(PageRun run);
  void Erase(PageRun run);

  uint32_t slab_pages_;
  uint32_t free_pages_ = 0;
  // The same free runs twice. Two of them touch only at a slab boundary.
  absl::btree_map<uint32_t, uint32_t> count_by_first_;
  absl::btree_set<std::pair<uint32_t, uint32_t>> by_count_;  // (count, first)
};

}  // namespace kvdepot
