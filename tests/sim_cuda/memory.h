// The simulated address space.
#pragma once

#include <cstddef>
#include <memory>

#include "core/base/memory_map.h"
#include "core/base/unique_fd.h"
#include "tests/sim_cuda/sim.h"

namespace kvdepot::sim {

// One allocation, import or registration.
struct Region {
  enum class Kind : uint8_t { kAllocated, kManaged, kImported, kRegistered, kHostAllocated };

  Kind kind;
  int device;
  size_t bytes;
  // Where the bytes really are. For host memory, also the address that copies take.
  std::byte* data;
  MemoryMap backing = {};
  // Address space that faults when touched. Its addresses are the ones that kernels take.
  MemoryMap device_view = {};
  bool mapped_for_kernels = true;
  UniqueFd memfd = {};
  uint64_t inode = 0;
  int opens = 1;

  bool on_host() const { return kind == Kind::kRegistered || kind == Kind::kHostAllocated; }
  CUdeviceptr device_address() const { return reinterpret_cast<uintptr_t>(device_view.data()); }
};

// Bytes that an address stands for, kept alive.
struct Access {
  std::shared_ptr<const Region> region;
  std::byte* data = nullptr;
};

// Both give no region unless all of the range lies in one that `device` may use that way.
Access ForCopy(int device, CUdeviceptr address, size_t bytes);
Access ForKernel(int device, CUdeviceptr address, size_t bytes);

}  // namespace kvdepot::sim
