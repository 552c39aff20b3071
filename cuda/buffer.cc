#include "cuda/buffer.h"

#include "core/base/status.h"
#include "cuda/context.h"

namespace kvdepot::cuda {
namespace {

class GpuBuffer final : public Buffer {
 public:
  GpuBuffer(std::shared_ptr<Context> context, size_t bytes)
      : context_(std::move(context)), bytes_(bytes) {}

  ~GpuBuffer() override {
    const Current current(*context_);
    if (address_ != 0) TheDriver().MemFree(address_);
  }

  absl::Status Allocate() {
    KVDEPOT_ASSIGN_OR_RETURN(stream_, NewStream(*context_));
    KVDEPOT_ASSIGN_OR_RETURN(mirror_, NewPinnedMemory(*context_, bytes_));
    const Current current(*context_);
    return KVDEPOT_CU(MemAlloc, &address_, bytes_);
  }

  uint64_t address() const override { return address_; }
  std::string device_name() const override { return context_->name(); }
  std::span<std::byte> mirror() const override {
    return {static_cast<std::byte*>(mirror_.get()), bytes_};
  }

  absl::Status Copy(Direction direction, size_t bytes) override {
    CUdeviceptr from = UnifiedAddress(mirror_.get());
    CUdeviceptr to = address_;
    if (direction == Direction::kStore) std::swap(from, to);
    const Current current(*context_);
    KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(MemcpyAsync, to, from, bytes, stream_.get()));
    return KVDEPOT_CU(StreamSynchronize, stream_.get());
  }

 private:
  const std::shared_ptr<Context> context_;
  const size_t bytes_;
  Stream stream_;
  PinnedMemory mirror_;
  CUdeviceptr address_ = 0;
};

}  // namespace

bool HasGpu() {
  int count = 0;
  return LoadDriver().ok() && KVDEPOT_CU(DeviceGetCount, &count).ok() && count > 0;
}

absl::StatusOr<std::unique_ptr<Buffer>> Buffer::Allocate(size_t bytes) {
  KVDEPOT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context, Context::OfOrdinal(0));
  auto buffer = std::make_unique<GpuBuffer>(std::move(context), bytes);
  KVDEPOT_RETURN_IF_ERROR(buffer->Allocate());
  return buffer;
}

}  // namespace kvdepot::cuda
