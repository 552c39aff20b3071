#include "cuda/pinned_pool.h"

#include <spdlog/spdlog.h>

#include <map>

#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace kvdepot::cuda {

std::shared_ptr<PinnedPool> PinnedPool::Of(HostPool& pool,
                                           const std::shared_ptr<Context>& context) {
  static std::mutex mutex;
  static std::map<const HostPool*, std::weak_ptr<PinnedPool>> all;
  const std::lock_guard lock(mutex);
  std::shared_ptr<PinnedPool> pinned = all[&pool].lock();
  if (!pinned) all[&pool] = pinned = std::shared_ptr<PinnedPool>(new PinnedPool(pool, context));
  return pinned;
}

PinnedPool::PinnedPool(HostPool& pool, std::shared_ptr<Context> context)
    : pool_(pool),
      context_(std::move(context)),
      slabs_(pool.slabs()),
      pinner_([this](const std::stop_token& stop) { PinAll(stop); }) {}

PinnedPool::~PinnedPool() {
  pinner_ = {};
  const Current current(*context_);
  for (size_t i = 0; i < slabs_.size(); ++i) {
    if (slabs_[i].device_address != 0) TheDriver().MemHostUnregister(pool_.slab(i).data());
  }
}

absl::Status PinnedPool::PinSlab(size_t index) {
  Slab& slab = slabs_[index];
  const std::span<std::byte> memory = pool_.slab(index);
  const std::lock_guard lock(slab.pinning);
  if (slab.device_address != 0) return absl::OkStatus();
  HostPool::FaultIn(memory);  // or the driver would, under its lock

  const Current current(*context_);
  KVDEPOT_RETURN_IF_ERROR(
      WithContext(KVDEPOT_CU(MemHostRegister, memory.data(), memory.size(),
                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
                  "cannot pin more than ", FormatBytes(pinned_bytes_), " (lower --host-size)"));
  CUdeviceptr address = 0;
  if (absl::Status status = KVDEPOT_CU(MemHostGetDevicePointer, &address, memory.data(), 0);
      !status.ok()) {
    TheDriver().MemHostUnregister(memory.data());
    return status;
  }
  slab.device_address = address;
  pinned_bytes_ += memory.size();
  return absl::OkStatus();
}

void PinnedPool::PinAll(const std::stop_token& stop) {
  NameThisThread("pin pool");
  for (size_t i = 0; i < slabs_.size() && !stop.stop_requested(); ++i) {
    if (const absl::Status status = PinSlab(i); !status.ok()) {
      spdlog::error("{}", status.ToString());
      return;
    }
  }
}

}  // namespace kvdepot::cuda
