#include "cuda/copy_stream.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/base/process.h"
#include "core/base/status.h"
#include "cuda/copy_kernel.h"

namespace kvdepot::cuda {
namespace {

// cuMemcpyBatchAsync has been seen to crash near 50,000.
constexpr size_t kMostDmasPerCall = 8192;
// A launch may wait out a time slice of the engine's, which this few small DMAs do not cost.
constexpr ptrdiff_t kMostSmallDmas = 16;
// Longer pieces are cut up, so that warps get even shares.
constexpr uint64_t kMostBytesPerWarp = 8 * kKiB;
constexpr size_t kTableEntries = size_t{1} << 15;

// Nothing but a new process can use the GPU again, and only the exit of this one is sure to stop
// its copies. Workers see the exit, miss meanwhile, and attach to the next daemon.
[[noreturn]] void ExitOn(const absl::Status& status) {
  spdlog::critical("the GPU can no longer be used, so the daemon exits: {}", status.ToString());
  std::_Exit(EXIT_FAILURE);
}

class GpuStream final : public CopyStream {
 public:
  // What one batch in flight needs to itself.
  struct Slot {
    Event done;
    PinnedMemory table;
    CUdeviceptr table_address;
    absl::Status status = {};
  };

  GpuStream(const Context& context, PinnedPool& pool, CUfunction kernel,
            const DeviceOptions& options, Stream stream, std::vector<Slot> slots)
      : context_(context),
        pool_(pool),
        kernel_(kernel),
        options_(options),
        stream_(std::move(stream)),
        slots_(std::move(slots)) {}

  void EnterThread() override { NameThisThread("copy gpu"); }

  void Submit(Direction direction, std::span<const Piece> pieces, CopyStyle style) override {
    style_ = style;
    const Current current(context_);
    Slot& slot = slots_[submitted_++ % slots_.size()];
    slot.status = Enqueue(direction, pieces, slot);
    if (slot.status.ok()) slot.status = KVDEPOT_CU(EventRecord, slot.done.get(), stream_.get());
  }

  absl::Status Wait() override {
    const Current current(context_);
    const Slot& slot = slots_[waited_++ % slots_.size()];
    // Part of a batch that failed may be queued all the same, with no event behind it.
    const absl::Status drained = slot.status.ok() ? KVDEPOT_CU(EventSynchronize, slot.done.get())
                                                  : KVDEPOT_CU(StreamSynchronize, stream_.get());
    if (!drained.ok()) ExitOn(drained);
    if (IsSticky(slot.status)) ExitOn(slot.status);
    return slot.status;
  }

 private:
  absl::Status Enqueue(Direction direction, std::span<const Piece> pieces, const Slot& slot) {
    const bool forced = style_.method == CopyStyle::Method::kKernel;
    if (forced && kernel_ == nullptr) return FailedPrecondition("this GPU has no copy kernel");
    const auto small = [&](const Piece& piece) {
      return forced || piece.bytes < options_.dma_min_bytes;
    };
    const bool use_kernel =
        forced || (style_.method == CopyStyle::Method::kAuto && kernel_ != nullptr &&
                   std::ranges::count_if(pieces, small) > kMostSmallDmas);
    dmas_.clear();
    table_count_ = 0;
    for (const Piece& piece : pieces) {
      KVDEPOT_ASSIGN_OR_RETURN(const CUdeviceptr host_for_kernel, pool_.Pin(piece.host));
      const bool by_kernel = use_kernel && small(piece);
      KernelPiece copy{.from = by_kernel ? host_for_kernel : UnifiedAddress(piece.host),
                       .to = piece.device,
                       .bytes = piece.bytes};
      if (direction == Direction::kStore) std::swap(copy.from, copy.to);
      KVDEPOT_RETURN_IF_ERROR(by_kernel ? AddToTable(copy, slot) : AddDma(copy));
    }
    KVDEPOT_RETURN_IF_ERROR(FlushDmas());
    return Launch(slot);
  }

  absl::Status AddDma(const KernelPiece& copy) {
    if (TheDriver().MemcpyBatchAsync == nullptr) {
      return KVDEPOT_CU(MemcpyAsync, copy.to, copy.from, copy.bytes, stream_.get());
    }
    dmas_.to.push_back(copy.to);
    dmas_.from.push_back(copy.from);
    dmas_.bytes.push_back(copy.bytes);
    return dmas_.bytes.size() < kMostDmasPerCall ? absl::OkStatus() : FlushDmas();
  }

  absl::Status FlushDmas() {
    if (dmas_.bytes.empty()) return absl::OkStatus();
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    size_t attributes_from = 0;
    size_t failed_at = 0;
    absl::Status status =
        KVDEPOT_CU(MemcpyBatchAsync, dmas_.to.data(), dmas_.from.data(), dmas_.bytes.data(),
                   dmas_.bytes.size(), &attributes, &attributes_from, 1, &failed_at, stream_.get());
    dmas_.clear();
    return status;
  }

  absl::Status AddToTable(const KernelPiece& copy, const Slot& slot) {
    for (uint64_t offset = 0; offset < copy.bytes; offset += kMostBytesPerWarp) {
      if (table_count_ == kTableEntries) {
        // The kernel reads the table as it runs, so it must finish before the table is refilled.
        KVDEPOT_RETURN_IF_ERROR(Launch(slot));
        KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(StreamSynchronize, stream_.get()));
      }
      static_cast<KernelPiece*>(slot.table.get())[table_count_++] = {
          .from = copy.from + offset,
          .to = copy.to + offset,
          .bytes = std::min(kMostBytesPerWarp, copy.bytes - offset)};
    }
    return absl::OkStatus();
  }

  absl::Status Launch(const Slot& slot) {
    KernelTable table{.pieces = slot.table_address, .count = std::exchange(table_count_, 0)};
    if (table.count == 0) return absl::OkStatus();
    const auto blocks = static_cast<unsigned>(
        std::min<uint64_t>(std::min(options_.kernel_blocks, style_.block_quota),
                           DivideRoundingUp<uint64_t>(table.count, kBlockThreads / kWarpThreads)));
    std::array<void*, 1> parameters = {&table};
    return KVDEPOT_CU(LaunchKernel, kernel_, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream_.get(),
                      parameters.data(), nullptr);
  }

  const Context& context_;
  PinnedPool& pool_;
  CUfunction const kernel_;
  const DeviceOptions options_;
  const Stream stream_;
  std::vector<Slot> slots_;
  uint64_t submitted_ = 0;
  uint64_t waited_ = 0;

  // The batch that is being put together.
  CopyStyle style_;
  struct Dmas {
    std::vector<CUdeviceptr> to;
    std::vector<CUdeviceptr> from;
    std::vector<size_t> bytes;

    void clear() {
      to.clear();
      from.clear();
      bytes.clear();
    }
  } dmas_;
  uint64_t table_count_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CopyStream>> NewCopyStream(const Context& context, PinnedPool& pool,
                                                          CUfunction kernel,
                                                          const DeviceOptions& options,
                                                          size_t depth) {
  const Current current(context);
  std::vector<GpuStream::Slot> slots(depth);
  for (GpuStream::Slot& slot : slots) {
    KVDEPOT_ASSIGN_OR_RETURN(slot.done, NewEvent(context, CU_EVENT_BLOCKING_SYNC));
    KVDEPOT_ASSIGN_OR_RETURN(slot.table,
                             NewPinnedMemory(context, kTableEntries * sizeof(KernelPiece)));
    KVDEPOT_RETURN_IF_ERROR(
        KVDEPOT_CU(MemHostGetDevicePointer, &slot.table_address, slot.table.get(), 0));
  }
  KVDEPOT_ASSIGN_OR_RETURN(Stream stream, NewStream(context));
  return std::make_unique<GpuStream>(context, pool, kernel, options, std::move(stream),
                                     std::move(slots));
}

}  // namespace kvdepot::cuda
