#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "core/base/basics.h"
#include "core/base/spans.h"
#include "core/pool/host_pool.h"
#include "core/pool/page_allocator.h"

namespace kvdepot {

// One pool's bytes for one range of tokens, in pages of the host pool, a layer after a layer.
// It is shared by whatever finds it, fills it or reads it; its pages go back with the last owner.
class Extent : Immovable {
 public:
  Extent(HostPool& pool, std::span<const PageRun> runs, uint64_t bytes, bool staging);
  ~Extent();

  uint64_t bytes() const { return bytes_; }
  uint64_t pages() const { return runs_.back().end; }

  // The memory from `offset` to the end of the run of pages that it is in.
  std::span<std::byte> From(uint64_t offset) const {
    const Run& run = *std::ranges::upper_bound(runs_, offset / HostPool::kPageBytes, {}, &Run::end);
    const uint64_t bytes = (run.end * HostPool::kPageBytes) - offset;
    return {pool_.memory_.data() + (run.end_in_pool * HostPool::kPageBytes) - bytes, bytes};
  }

  Spans SpansOf(uint64_t offset, uint64_t bytes) const;

  // The leading layers that may be read. Only whatever fills the extent raises it.
  uint32_t ready_layers() const { return ready_layers_.load(std::memory_order_acquire); }
  void set_ready_layers(uint32_t layers) { ready_layers_.store(layers, std::memory_order_release); }

  // Whether whatever fills it has given up, so that no more layers will come.
  bool failed() const { return failed_; }
  void Fail() { failed_ = true; }

 private:
  // The page after a run, counted in the extent and in the pool.
  struct Run {
    uint32_t end;
    uint32_t end_in_pool;
  };

  HostPool& pool_;
  absl::InlinedVector<Run, 2> runs_;
  const uint64_t bytes_;
  std::atomic<uint32_t> ready_layers_ = 0;
  std::atomic<bool> failed_ = false;
  const bool staging_;
};

// One for each pool.
using Extents = absl::InlinedVector<std::shared_ptr<Extent>, 1>;

}  // namespace kvdepot
