#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/tensor.h"
#include "core/layout/pool_layout.h"
#include "cuda/writer.h"

namespace kvdepot::client {

struct Offer;

// A worker's pools as numbered blocks. Block n is block n of every layer of every pool.
class BlockMemory {
 public:
  // Fills the block `to` with the bytes of the block `from`, or with zeros.
  struct Fill {
    uint32_t to = 0;
    std::optional<uint32_t> from = std::nullopt;
  };

  // Where the K or the V of one layer's blocks begin.
  struct Addresses {
    uint64_t first = 0;
    uint64_t stride = 0;

    uint64_t operator[](uint32_t block) const { return first + (block * stride); }
  };

  // `owner` is whatever keeps GPU tensors alive. The pools must have one block size, and none may
  // have a window or a state.
  static absl::StatusOr<BlockMemory> Of(std::span<const Pool> pools,
                                        std::shared_ptr<void> owner = {});

  // Whether `offer` is of just these tensors, in the same order.
  bool IsThatOf(const Offer& offer) const;

  std::span<const PoolLayout> pools() const { return pools_; }
  bool on_gpu() const { return gpu_ != nullptr; }
  uint32_t block_size() const { return pools_.front().block_size(); }
  // As many as the shortest pool has.
  uint32_t blocks() const;

  // `half` is 0 for K and 1 for V. They are the same where a block does not divide into the two.
  Addresses AddressesOf(uint32_t pool, uint32_t layer, uint32_t half) const;

  // No block may be both read and written. On a GPU, queues the work on `stream` and returns.
  absl::Status Apply(std::span<const Fill> fills, cuda::StreamHandle stream) const;

 private:
  BlockMemory() = default;

  Addresses AddressesOf(const Plane& plane) const;
  absl::Status Run(std::span<const cuda::Write> writes, cuda::StreamHandle stream) const;

  std::vector<PoolLayout> pools_;
  // Where each allocation begins.
  std::vector<uint64_t> bases_;
  std::vector<std::shared_ptr<void>> owners_;
  std::unique_ptr<cuda::Writer> gpu_;
};

}  // namespace kvdepot::client
