#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/basics.h"
#include "core/pool/host_pool.h"
#include "core/pool/page_allocator.h"

namespace kvdepot {

// One pool's bytes for one range of tokens, in pages of the host pool, a layer after a layer.
// It is shared by whatever finds it, fills it or reads it; its pages go back with the last owner.
class Extent : Immovable {
 public:
  // Finds bytes by their offset in the extent. Quickest when the offsets ascend.
  class Cursor {
   public:
    explicit Cursor(const Extent& extent) : extent_(&extent) {}

    // The memory from `offset` to the end of the run of pages that it is in.
    std::span<std::byte> From(uint64_t offset);

   private:
    const Extent* extent_;
    size_t run_ = 0;
    uint64_t run_offset_ = 0;
  };

  Extent(HostPool& pool, PageList runs, uint64_t bytes)
      : pool_(pool), runs_(std::move(runs)), bytes_(bytes) {}
  ~Extent() { pool_.Free(runs_, bytes_); }

  uint64_t pages() const { return HostPool::PagesFor(bytes_); }

  // The leading layers that may be read. Only whatever fills the extent raises it.
  uint32_t ready_layers() const { return ready_layers_.load(std::memory_order_acquire); }
  void set_ready_layers(uint32_t layers) { ready_layers_.store(layers, std::memory_order_release); }

 private:
  HostPool& pool_;
  const PageList runs_;
  const uint64_t bytes_;
  std::atomic<uint32_t> ready_layers_ = 0;
};

inline std::span<std::byte> Extent::Cursor::From(uint64_t offset) {
  const PageList& runs = extent_->runs_;
  while (offset < run_offset_) run_offset_ -= runs[--run_].count * HostPool::kPageBytes;
  while (offset - run_offset_ >= runs[run_].count * HostPool::kPageBytes) {
    run_offset_ += runs[run_++].count * HostPool::kPageBytes;
  }
  const std::span run(extent_->pool_.memory_.data() + (runs[run_].first * HostPool::kPageBytes),
                      runs[run_].count * HostPool::kPageBytes);
  return run.subspan(offset - run_offset_);
}

}  // namespace kvdepot
