#include "core/cpu/cpu_device.h"

#include <sched.h>

#include "core/base/memory_map.h"
#include "core/base/process.h"
#include "core/base/status.h"
#include "core/cpu/copy_pieces.h"

namespace kvdepot {
namespace {

// Some 50 microseconds of one thread's time.
constexpr uint64_t kBatchBytes = 512 * kKiB;

class CpuMapping final : public Mapping {
 public:
  explicit CpuMapping(MemoryMap map) : map_(std::move(map)) {}

  uint64_t address() const override { return reinterpret_cast<uintptr_t>(map_.data()); }
  uint64_t bytes() const override { return map_.size(); }

 private:
  MemoryMap map_;
};

class CpuStream final : public CopyStream {
 public:
  void EnterThread() override {
    NameThisThread("copy cpu");
    // A batch thread does not take the core from the worker that has just woken it.
    const sched_param none{};
    sched_setscheduler(0, SCHED_BATCH, &none);
  }

  void Submit(Direction direction, std::span<const Piece> pieces, CopyStyle /*style*/) override {
    CopyPieces(direction, pieces);
  }

  absl::Status Wait() override {
    // Copy threads can fill every core. A worker whose layer has landed, or an RPC, should not sit
    // out the rest of their time slices.
    sched_yield();
    return absl::OkStatus();
  }
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  Info info() const override {
    return {.name = absl::StrCat("CPU (", threads_, " threads, ", CopyInstructionSet(), ")")};
  }

  absl::StatusOr<std::unique_ptr<Mapping>> Import(const SharedAllocation& allocation) override {
    if (!allocation.descriptor.valid()) {
      return InvalidArgument("on the CPU, an allocation must be a memfd");
    }
    KVDEPOT_ASSIGN_OR_RETURN(MemoryMap map, MemoryMap::Shared(allocation.descriptor.get()));
    return std::make_unique<CpuMapping>(std::move(map));
  }

  absl::StatusOr<std::vector<StreamGroup>> OpenStreams() override {
    std::vector<StreamGroup> groups(1);
    groups[0].batch_bytes = kBatchBytes;
    for (int i = 0; i < threads_; ++i) groups[0].streams.push_back(std::make_unique<CpuStream>());
    return groups;
  }

 private:
  const int threads_;
};

}  // namespace

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

std::unique_ptr<Device> NewCpuDevice(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace kvdepot
