#include "cuda/device.h"

#include <spdlog/spdlog.h>

#include <cstring>

#include "core/base/status.h"
#include "cuda/context.h"
#include "cuda/copy_kernel.h"
#include "cuda/copy_stream.h"
#include "cuda/kernel_image.h"
#include "cuda/pinned_pool.h"

namespace kvdepot::cuda {
namespace {

// Together, about a millisecond of a PCIe 5 link.
constexpr uint64_t kBatchBytes = 16 * kMiB;
constexpr size_t kBatchesInFlight = 3;

class GpuMapping final : public Mapping {
 public:
  GpuMapping(const Context& context, CUdeviceptr address) : context_(context), address_(address) {}

  ~GpuMapping() override {
    const Current current(context_);
    const absl::Status status = KVDEPOT_CU(IpcCloseMemHandle, address_);
    if (!status.ok()) spdlog::error("cannot unmap GPU memory: {}", status.ToString());
  }

  absl::Status Measure() {
    CUdeviceptr base = 0;
    size_t bytes = 0;
    KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(MemGetAddressRange, &base, &bytes, address_));
    bytes_ = bytes - (address_ - base);
    return absl::OkStatus();
  }

  uint64_t address() const override { return address_; }
  uint64_t bytes() const override { return bytes_; }

 private:
  const Context& context_;
  const CUdeviceptr address_;
  uint64_t bytes_ = 0;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(std::shared_ptr<Context> context, HostPool& pool, const DeviceOptions& options)
      : context_(std::move(context)), pinned_(PinnedPool::Of(pool, context_)), options_(options) {
    if (const absl::Status status = LoadKernel(); !status.ok()) {
      spdlog::warn(
          "small pieces will go by DMA on {}, which is slow. Is the driver older than the "
          "toolkit that built kvdepot ({}.{})? {}",
          context_->name(), CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, status.ToString());
    }
  }

  Info info() const override {
    return {.name = context_->name(), .pinned_bytes = pinned_->pinned_bytes()};
  }

  absl::StatusOr<std::unique_ptr<Mapping>> Import(const SharedAllocation& allocation) override {
    CUipcMemHandle handle{};
    if (allocation.cuda_ipc_handle.size() != sizeof(handle)) {
      return InvalidArgument("on a GPU, an allocation must be a cuda_ipc_handle of ",
                             sizeof(handle), " bytes");
    }
    std::memcpy(&handle, allocation.cuda_ipc_handle.data(), sizeof(handle));
    const Current current(*context_);
    CUdeviceptr address = 0;
    KVDEPOT_RETURN_IF_ERROR(WithContext(
        KVDEPOT_CU(IpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "cannot open the worker's GPU memory (in separate containers, worker and daemon must not "
        "have the same PID, as when both are PID 1)"));
    auto mapping = std::make_unique<GpuMapping>(*context_, address);
    KVDEPOT_RETURN_IF_ERROR(mapping->Measure());
    return mapping;
  }

  absl::StatusOr<std::vector<StreamGroup>> OpenStreams() override {
    // The link is full duplex, and each direction has its own copy engine.
    std::vector<StreamGroup> groups;
    for (const Direction direction : {Direction::kStore, Direction::kRetrieve}) {
      groups.push_back(
          {.direction = direction, .batch_bytes = kBatchBytes, .depth = kBatchesInFlight});
      KVDEPOT_ASSIGN_OR_RETURN(
          groups.back().streams.emplace_back(),
          NewCopyStream(*context_, *pinned_, kernel_, options_, kBatchesInFlight));
    }
    return groups;
  }

 private:
  absl::Status LoadKernel() {
    const Current current(*context_);
    CUmodule module = nullptr;
    KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(ModuleLoadData, &module, CopyKernelImage()));
    module_ = Module(module, {context_.get()});
    CUfunction kernel = nullptr;
    KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(ModuleGetFunction, &kernel, module, kCopyKernelName));
    kernel_ = kernel;
    return absl::OkStatus();
  }

  const std::shared_ptr<Context> context_;
  const std::shared_ptr<PinnedPool> pinned_;
  const DeviceOptions options_;
  Module module_;
  CUfunction kernel_ = nullptr;
};

}  // namespace

bool IsBuilt() { return true; }

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& uuid, HostPool& pool,
                                                   const DeviceOptions& options) {
  KVDEPOT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context, Context::OfUuid(uuid));
  return std::make_unique<GpuDevice>(std::move(context), pool, options);
}

}  // namespace kvdepot::cuda
