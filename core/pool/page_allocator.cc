#include "core/pool/page_allocator.h"

#include <algorithm>

namespace kvdepot {

PageAllocator::PageAllocator(uint32_t pages, uint32_t slab_pages) : slab_pages_(slab_pages) {
  while (free_pages_ < pages) {
    Insert({.first = free_pages_, .count = std::min(slab_pages, pages - free_pages_)});
  }
}

std::optional<PageList> PageAllocator::Allocate(uint64_t pages) {
  if (pages > free_pages_) return std::nullopt;
  PageList runs;
  for (auto needed = static_cast<uint32_t>(pages); needed > 0;) {
    // The tightest run that holds all that is needed, or else the largest. Ties go to the lowest
    // pages, which are the first to be faulted in.
    const uint32_t wanted = std::min(needed, by_count_.rbegin()->first);
    const auto [count, first] = *by_count_.lower_bound({wanted, 0});
    Erase({.first = first, .count = count});
    if (count > wanted) Insert({.first = first + wanted, .count = count - wanted});
    runs.push_back({.first = first, .count = wanted});
    needed -= wanted;
  }
  return runs;
}

bool PageAllocator::Claim(PageRun run) {
  const auto next = count_by_first_.upper_bound(run.first);
  if (next == count_by_first_.begin()) return false;
  const auto [first, count] = *std::prev(next);
  const uint32_t end = run.first + run.count;
  if (end > first + count) return false;
  Erase({.first = first, .count = count});
  if (first < run.first) Insert({.first = first, .count = run.first - first});
  if (end < first + count) Insert({.first = end, .count = first + count - end});
  return true;
}

void PageAllocator::Free(std::span<const PageRun> runs) {
  for (PageRun run : runs) {
    const uint32_t end = run.first + run.count;
    if (auto next = count_by_first_.find(end);
        next != count_by_first_.end() && end % slab_pages_ != 0) {
      run.count += next->second;
      Erase({.first = end, .count = next->second});
    }
    if (auto next = count_by_first_.lower_bound(run.first);
        next != count_by_first_.begin() && run.first % slab_pages_ != 0) {
      const auto [first, count] = *std::prev(next);
      if (first + count == run.first) {
        Erase({.first = first, .count = count});
        run = {.first = first, .count = count + run.count};
      }
    }
    Insert(run);
  }
}

void PageAllocator::Insert(PageRun run) {
  count_by_first_.emplace(run.first, run.count);
  by_count_.emplace(run.count, run.first);
  free_pages_ += run.count;
}

void PageAllocator::Erase(PageRun run) {
  count_by_first_.erase(run.first);
  by_count_.erase({run.count, run.first});
  free_pages_ -= run.count;
}

}  // namespace kvdepot
