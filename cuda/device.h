// The daemon's side of CUDA. This header needs no toolkit.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/device/device.h"
#include "core/pool/host_pool.h"

namespace kvdepot::cuda {

// False in a build without the CUDA Toolkit, where all else in this folder returns an error.
bool IsBuilt();

struct DeviceOptions {
  // DMA does not time-slice with the engine's kernels, but each piece has a fixed cost that a
  // smaller one does not repay.
  uint64_t dma_min_bytes = 28 * kKiB;
  uint32_t kernel_blocks = 16;
};

// Opens the GPU whose UUID is the 16 bytes of `uuid`, and starts pinning `pool` for it.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& uuid, HostPool& pool,
                                                   const DeviceOptions& options);

}  // namespace kvdepot::cuda
