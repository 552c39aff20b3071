#include "client/cli/bench_memory.h"

#include <cstring>
#include <thread>
#include <vector>

#include "client/shared_buffer.h"
#include "core/base/memory_map.h"
#include "core/base/status.h"
#include "core/cpu/cpu_device.h"
#include "cuda/buffer.h"

namespace kvdepot::cli {
namespace {

class CpuMemory final : public BenchMemory {
 public:
  CpuMemory(std::shared_ptr<client::SharedBuffer> kv, MemoryMap from, MemoryMap to)
      : kv_(std::move(kv)), from_(std::move(from)), to_(std::move(to)) {
    std::memset(from_.data(), 1, from_.size());
    std::memset(to_.data(), 2, to_.size());
  }

  std::string device_name() const override {
    return absl::StrCat("CPU, ", UsableCores(), " cores");
  }
  bool on_gpu() const override { return false; }
  void* data() const override { return kv_->data(); }
  std::span<std::byte> contents() const override { return {kv_->data(), kv_->size()}; }
  absl::Status Sync(Direction /*direction*/) override { return absl::OkStatus(); }

  absl::Status CopyAtCeiling(Direction /*direction*/, size_t bytes) override {
    const size_t share =
        RoundUp(DivideRoundingUp(bytes, static_cast<size_t>(UsableCores())), 4 * kKiB);
    const auto copy = [=, this](size_t offset) {
      std::memcpy(to_.data() + offset, from_.data() + offset, std::min(share, bytes - offset));
    };
    std::vector<std::jthread> threads;
    for (size_t offset = share; offset < bytes; offset += share) threads.emplace_back(copy, offset);
    copy(0);
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<client::SharedBuffer> kv_;
  const MemoryMap from_;
  const MemoryMap to_;
};

class GpuMemory final : public BenchMemory {
 public:
  explicit GpuMemory(std::unique_ptr<cuda::Buffer> kv) : kv_(std::move(kv)) {}

  std::string device_name() const override { return kv_->device_name(); }
  bool on_gpu() const override { return true; }
  void* data() const override { return reinterpret_cast<void*>(kv_->address()); }
  std::span<std::byte> contents() const override { return kv_->mirror(); }
  absl::Status Sync(Direction direction) override {
    return kv_->Copy(direction, contents().size());
  }

  absl::Status CopyAtCeiling(Direction direction, size_t bytes) override {
    return kv_->Copy(direction, bytes);
  }

 private:
  const std::unique_ptr<cuda::Buffer> kv_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchMemory>> BenchMemory::Allocate(const std::string& device,
                                                                   size_t bytes,
                                                                   size_t ceiling_bytes) {
  if (device == "cuda" || (device == "auto" && cuda::HasGpu())) {
    KVDEPOT_ASSIGN_OR_RETURN(auto kv, cuda::Buffer::Allocate(bytes));
    return std::make_unique<GpuMemory>(std::move(kv));
  }
  KVDEPOT_ASSIGN_OR_RETURN(auto kv, client::SharedBuffer::Create(bytes));
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap from, MemoryMap::Private(ceiling_bytes));
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap to, MemoryMap::Private(ceiling_bytes));
  return std::make_unique<CpuMemory>(std::move(kv), std::move(from), std::move(to));
}

}  // namespace kvdepot::cli
