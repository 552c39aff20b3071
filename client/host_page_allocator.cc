#include "client/host_page_allocator.h"

#include <algorithm>
#include <numeric>

#include "core/base/process.h"
#include "core/base/status.h"

namespace kvdepot::client {
namespace {

// So that a handle is a positive int64.
constexpr uint32_t kEpochMask = INT32_MAX;

void Advance(uint32_t& epoch) { epoch = std::max(epoch + 1, 1U); }

}  // namespace

// A random start, so that another attachment's handles are refused.
HostPageAllocator::HostPageAllocator(uint32_t count)
    : epochs_(count, static_cast<uint32_t>(RandomId()) & (kEpochMask - 1)),
      writes_(count),
      free_(count) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

uint32_t HostPageAllocator::available() const {
  const std::lock_guard lock(mutex_);
  return static_cast<uint32_t>(free_.size());
}

std::optional<std::vector<PageHandle>> HostPageAllocator::Allocate(uint32_t count) {
  const std::lock_guard lock(mutex_);
  if (count > free_.size()) return std::nullopt;
  std::vector<PageHandle> handles(count);
  for (PageHandle& handle : handles) {
    handle = HandleOf(++epochs_[free_.back()], free_.back());
    Advance(writes_[free_.back()]);
    free_.pop_back();
  }
  return handles;
}

absl::Status HostPageAllocator::Free(std::span<const PageHandle> handles) {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < handles.size(); ++i) {
    if (absl::Status status = CheckOne(handles, i, "pages"); !status.ok()) {
      for (const PageHandle handle : handles.first(i)) epochs_[PageOf(handle)] = EpochOf(handle);
      return status;
    }
    epochs_[PageOf(handles[i])] = (EpochOf(handles[i]) + 1) & kEpochMask;
  }
  // Backwards, so that neighbours come out again as neighbours.
  for (size_t i = handles.size(); i-- > 0;) free_.push_back(PageOf(handles[i]));
  return absl::OkStatus();
}

absl::Status HostPageAllocator::Check(std::span<const PageHandle> handles, const char* name) const {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < handles.size(); ++i) KVDEPOT_RETURN_IF_ERROR(CheckOne(handles, i, name));
  return absl::OkStatus();
}

std::vector<PageHandle> HostPageAllocator::NamesFor(Direction direction,
                                                    std::span<const PageHandle> handles) {
  std::vector<PageHandle> names;
  names.reserve(handles.size());
  const std::lock_guard lock(mutex_);
  for (const PageHandle handle : handles) {
    if (direction == Direction::kStore) Advance(writes_[PageOf(handle)]);
    names.push_back(HandleOf(writes_[PageOf(handle)], PageOf(handle)));
  }
  return names;
}

absl::Status HostPageAllocator::CheckOne(std::span<const PageHandle> handles, size_t index,
                                         const char* name) const {
  const PageHandle handle = handles[index];
  if (PageOf(handle) < count() && EpochOf(handle) % 2 == 1 &&
      epochs_[PageOf(handle)] == EpochOf(handle)) {
    return absl::OkStatus();
  }
  return InvalidArgument(name, "[", index, "] is ", static_cast<int64_t>(handle),
                         ", which is not the handle of an allocated host page: it has been freed, ",
                         "or is another attachment's");
}

}  // namespace kvdepot::client
