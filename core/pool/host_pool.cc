#include "core/pool/host_pool.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <limits>

#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/pool/extent.h"

namespace kvdepot {

absl::StatusOr<std::unique_ptr<HostPool>> HostPool::Create(uint64_t bytes) {
  constexpr uint64_t kMaxBytes = std::numeric_limits<int32_t>::max() * kPageBytes;
  if (bytes < kPageBytes || bytes > kMaxBytes) {
    return InvalidArgument("the host pool would have ", FormatBytes(bytes), ", but must have ",
                           FormatBytes(kPageBytes), " to ", FormatBytes(kMaxBytes));
  }
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap memory, MemoryMap::Private(RoundDown(bytes, kPageBytes)));
  return std::unique_ptr<HostPool>(new HostPool(std::move(memory)));
}

HostPool::HostPool(MemoryMap memory)
    : memory_(std::move(memory)),
      pages_(static_cast<uint32_t>(memory_.size() / kPageBytes), kSlabBytes / kPageBytes),
      grower_([this](const std::stop_token& stop) { Grow(stop); }) {}

void HostPool::Grow(const std::stop_token& stop) {
  NameThisThread("grow pool");
  setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), 5);
  for (size_t offset = 0; offset < memory_.size() && !stop.stop_requested();) {
    const size_t bytes = std::min(kHugePageBytes, memory_.size() - offset);
    FaultIn({memory_.data() + offset, bytes});
    offset += bytes;
    faulted_bytes_ = offset;
  }
}

void HostPool::FaultIn(std::span<std::byte> memory) {
  // Each call holds the lock on the address space, which starting a thread also needs.
  for (size_t offset = 0; offset < memory.size(); offset += kHugePageBytes) {
    madvise(memory.data() + offset, std::min(kHugePageBytes, memory.size() - offset),
            MADV_POPULATE_WRITE);
  }
}

std::shared_ptr<Extent> HostPool::Allocate(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::optional<PageList> runs = pages_.Allocate(PagesFor(bytes));
  if (!runs) return nullptr;
  payload_bytes_ += bytes;
  return std::make_shared<Extent>(*this, *runs, bytes);
}

void HostPool::Free(std::span<const PageRun> runs, uint64_t payload_bytes) {
  const std::lock_guard lock(mutex_);
  pages_.Free(runs);
  payload_bytes_ -= payload_bytes;
}

uint64_t HostPool::free_pages() const {
  const std::lock_guard lock(mutex_);
  return pages_.free_pages();
}

HostPool::Usage HostPool::usage() const {
  const std::lock_guard lock(mutex_);
  return {.size_bytes = memory_.size(),
          .faulted_bytes = faulted_bytes_,
          .used_bytes = memory_.size() - (pages_.free_pages() * kPageBytes),
          .payload_bytes = payload_bytes_};
}

std::span<std::byte> HostPool::slab(size_t index) const {
  const size_t offset = index * kSlabBytes;
  return {memory_.data() + offset, std::min(kSlabBytes, memory_.size() - offset)};
}

}  // namespace kvdepot
