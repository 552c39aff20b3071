#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/pool/host_pool.h"
#include "cuda/context.h"

namespace kvdepot::cuda {

// The host pool, registered with the driver for all GPUs.
//
// A thread pins it a slab at a time, since each registration holds a lock that every CUDA process
// on the machine needs. A copy that reaches a slab first pins it itself. Thread-safe.
class PinnedPool : Immovable {
 public:
  // Memory can be registered only once, so all GPUs share one of these, in the first one's context.
  static std::shared_ptr<PinnedPool> Of(HostPool& pool, const std::shared_ptr<Context>& context);
  ~PinnedPool();

  // Pins the slab of `host` if it is not yet, and gives the address that a kernel must use for it.
  absl::StatusOr<CUdeviceptr> Pin(const std::byte* host) {
    const size_t index = pool_.SlabOf(host);
    if (slabs_[index].device_address == 0) {
      if (absl::Status status = PinSlab(index); !status.ok()) return status;
    }
    return slabs_[index].device_address + static_cast<uint64_t>(host - pool_.slab(index).data());
  }

  uint64_t pinned_bytes() const { return pinned_bytes_; }

 private:
  struct Slab {
    std::mutex pinning;
    std::atomic<CUdeviceptr> device_address = 0;
  };

  PinnedPool(HostPool& pool, std::shared_ptr<Context> context);
  absl::Status PinSlab(size_t index);
  void PinAll(const std::stop_token& stop);

  HostPool& pool_;
  const std::shared_ptr<Context> context_;
  std::vector<Slab> slabs_;
  std::atomic<uint64_t> pinned_bytes_ = 0;
  std::jthread pinner_;
};

}  // namespace kvdepot::cuda
