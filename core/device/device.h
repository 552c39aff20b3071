// What the copy path needs of the place where a worker's KV lives: the CPU, or one GPU.
//
// A device only maps memory and copies pieces. How it copies is its own affair: threads, DMA, a
// kernel, or a staging ring would all sit behind CopyStream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/unique_fd.h"

namespace kvdepot {

// One contiguous copy between a mapping and one slab of the host pool.
struct Piece {
  uint64_t device = 0;
  std::byte* host = nullptr;
  uint64_t bytes = 0;
};

// A worker's allocation, in the form in which it crosses to the daemon. One of the two is set.
struct SharedAllocation {
  UniqueFd descriptor = {};
  std::string cuda_ipc_handle = {};
};

// An allocation mapped into the daemon until this is destroyed, which may take a while.
class Mapping : Immovable {
 public:
  virtual ~Mapping() = default;

  virtual uint64_t address() const = 0;
  // As the kernel or the driver reports it, never as the worker does.
  virtual uint64_t bytes() const = 0;
};

// How a worker wants its pieces copied on a GPU. The CPU has one way.
struct CopyStyle {
  enum class Method : uint8_t { kAuto, kDma, kKernel };
  Method method = Method::kAuto;
  // The most thread blocks that the kernel may take.
  uint32_t block_quota = UINT32_MAX;
};

// Copies batches of pieces, a batch after a batch. Used by one thread.
class CopyStream : Immovable {
 public:
  virtual ~CopyStream() = default;

  // Called on that thread before anything else.
  virtual void EnterThread() = 0;

  // Starts a batch, whose pieces may be copied in any order.
  virtual void Submit(Direction direction, std::span<const Piece> pieces, CopyStyle style) = 0;

  // Waits for the oldest batch not yet waited for. Whatever it returns, that batch will touch no
  // more memory; if OK, the worker sees what it wrote.
  virtual absl::Status Wait() = 0;
};

// Streams that draw on one queue of transfers.
struct StreamGroup {
  // Empty if they serve both.
  std::optional<Direction> direction;
  // A stream is given `depth` batches of about `batch_bytes` at a time. That much is what a new
  // transfer may have to wait behind.
  uint64_t batch_bytes = 0;
  size_t depth = 1;
  std::vector<std::unique_ptr<CopyStream>> streams = {};
};

// Thread-safe. Must outlive its mappings and streams.
class Device : Immovable {
 public:
  struct Info {
    std::string name;
    uint64_t pinned_bytes = 0;  // of the host pool
  };

  virtual ~Device() = default;

  virtual Info info() const = 0;
  virtual absl::StatusOr<std::unique_ptr<Mapping>> Import(const SharedAllocation& allocation) = 0;

  // Each direction is served by exactly one of the groups.
  virtual absl::StatusOr<std::vector<StreamGroup>> OpenStreams() = 0;
};

}  // namespace kvdepot
