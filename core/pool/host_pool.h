#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/memory_map.h"
#include "core/pool/page_allocator.h"

namespace kvdepot {

class Extent;

// The host memory that holds chunks.
//
// Every page can be used from the start. A background thread faults the pool in ahead of its use;
// a copy that gets there first takes the faults itself.
//
// Thread-safe. Must outlive its extents.
class HostPool : Immovable {
 public:
  // Small enough that a chunk of 1 MiB wastes at most 3% in its last page, and large enough that a
  // page on its own is still worth a DMA.
  static constexpr size_t kPageBytes = 32 * kKiB;
  // The unit in which a device pins the pool. No run of pages crosses from one slab to the next.
  static constexpr size_t kSlabBytes = 128 * kMiB;

  struct Usage {
    uint64_t size_bytes = 0;
    uint64_t faulted_bytes = 0;
    uint64_t used_bytes = 0;     // whole pages
    uint64_t payload_bytes = 0;  // KV alone
    uint64_t staging_bytes = 0;
  };

  // Both sizes are rounded down to whole pages. Chunks leave `staging_bytes` of the pool free.
  static absl::StatusOr<std::unique_ptr<HostPool>> Create(uint64_t bytes,
                                                          uint64_t staging_bytes = 0);
  // One whose pages are only counted, and never touched. It takes address space and no memory.
  static absl::StatusOr<std::unique_ptr<HostPool>> CreateHollow(uint64_t bytes);

  // `bytes` must be above 0. Never blocks. Null when too few pages are free.
  std::shared_ptr<Extent> Allocate(uint64_t bytes);
  // From what is kept free. The caller must stay within staging_pages().
  std::shared_ptr<Extent> AllocateStaging(uint64_t bytes);

  static uint64_t PagesFor(uint64_t bytes) { return DivideRoundingUp(bytes, kPageBytes); }
  uint64_t staging_pages() const { return staging_pages_; }
  // What chunks may have, and how much of that they do not.
  uint64_t chunk_pages() const { return (memory_.size() / kPageBytes) - staging_pages_; }
  uint64_t free_pages() const;
  Usage usage() const;

  size_t slabs() const { return DivideRoundingUp(memory_.size(), kSlabBytes); }
  std::span<std::byte> slab(size_t index) const;
  size_t SlabOf(const std::byte* address) const {
    return static_cast<size_t>(address - memory_.data()) / kSlabBytes;
  }

  // Gives `memory`, which lies in the pool, real pages. Leaves its contents alone.
  static void FaultIn(std::span<std::byte> memory);

 private:
  friend class Extent;

  static absl::StatusOr<std::unique_ptr<HostPool>> Map(uint64_t bytes, uint64_t staging_bytes);
  HostPool(MemoryMap memory, uint64_t staging_pages);
  std::shared_ptr<Extent> Take(uint64_t bytes, bool staging);  // needs the lock
  void Grow(const std::stop_token& stop);
  void Free(std::span<const PageRun> runs, uint64_t payload_bytes, bool staging);

  const MemoryMap memory_;
  const uint64_t staging_pages_;
  std::atomic<uint64_t> faulted_bytes_ = 0;

  mutable std::mutex mutex_;  // taken last of all locks
  PageAllocator pages_;
  uint64_t free_pages_;  // for chunks
  uint64_t payload_bytes_ = 0;

  std::jthread grower_;
};

}  // namespace kvdepot
