#include "core/pool/host_pool.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/pool/extent.h"

namespace kvdepot {

absl::StatusOr<std::unique_ptr<HostPool>> HostPool::Create(uint64_t bytes, uint64_t staging_bytes) {
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<HostPool> pool, Map(bytes, staging_bytes));
  pool->grower_ = std::jthread(std::bind_front(&HostPool::Grow, pool.get()));
  return pool;
}

absl::StatusOr<std::unique_ptr<HostPool>> HostPool::CreateHollow(uint64_t bytes) {
  return Map(bytes, /*staging_bytes=*/0);
}

absl::StatusOr<std::unique_ptr<HostPool>> HostPool::Map(uint64_t bytes, uint64_t staging_bytes) {
  constexpr uint64_t kMaxBytes = std::numeric_limits<int32_t>::max() * kPageBytes;
  if (bytes < kPageBytes || bytes > kMaxBytes) {
    return InvalidArgument("the host pool would have ", FormatBytes(bytes), ", but must have ",
                           FormatBytes(kPageBytes), " to ", FormatBytes(kMaxBytes));
  }
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap memory, MemoryMap::Private(RoundDown(bytes, kPageBytes)));
  return std::unique_ptr<HostPool>(new HostPool(std::move(memory), staging_bytes / kPageBytes));
}

HostPool::HostPool(MemoryMap memory, uint64_t staging_pages)
    : memory_(std::move(memory)),
      staging_pages_(staging_pages),
      pages_(static_cast<uint32_t>(memory_.size() / kPageBytes), kSlabBytes / kPageBytes),
      free_pages_(chunk_pages()) {}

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
  if (PagesFor(bytes) > free_pages_) return nullptr;
  free_pages_ -= PagesFor(bytes);
  return Take(bytes, /*staging=*/false);
}

std::shared_ptr<Extent> HostPool::AllocateStaging(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  return Take(bytes, /*staging=*/true);
}

std::shared_ptr<Extent> HostPool::Take(uint64_t bytes, bool staging) {
  const std::optional<PageList> runs = pages_.Allocate(PagesFor(bytes));
  if (!runs) return nullptr;
  payload_bytes_ += bytes;
  return std::make_shared<Extent>(*this, *runs, bytes, staging);
}

void HostPool::Free(std::span<const PageRun> runs, uint64_t payload_bytes, bool staging) {
  const std::lock_guard lock(mutex_);
  pages_.Free(runs);
  if (!staging) free_pages_ += PagesFor(payload_bytes);
  payload_bytes_ -= payload_bytes;
}

uint64_t HostPool::free_pages() const {
  const std::lock_guard lock(mutex_);
  return free_pages_;
}

HostPool::Usage HostPool::usage() const {
  const std::lock_guard lock(mutex_);
  return {.size_bytes = memory_.size(),
          .faulted_bytes = faulted_bytes_,
          .used_bytes = memory_.size() - (pages_.free_pages() * kPageBytes),
          .payload_bytes = payload_bytes_,
          .staging_bytes = staging_pages_ * kPageBytes};
}

std::span<std::byte> HostPool::slab(size_t index) const {
  const size_t offset = index * kSlabBytes;
  return {memory_.data() + offset, std::min(kSlabBytes, memory_.size() - offset)};
}

}  // namespace kvdepot
