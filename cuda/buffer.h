// GPU memory for a program that has no engine to allocate it. This header needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot::cuda {

// Whether the driver loads and sees a GPU.
bool HasGpu();

class Buffer : Immovable {
 public:
  // On the first GPU.
  static absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes);
  virtual ~Buffer() = default;

  virtual uint64_t address() const = 0;
  virtual std::string device_name() const = 0;

  // Pinned host memory of the same size.
  virtual std::span<std::byte> mirror() const = 0;

  // Copies the first `bytes` with one DMA and waits for it: to the mirror for kStore, and from it
  // for kRetrieve.
  virtual absl::Status Copy(Direction direction, size_t bytes) = 0;
};

}  // namespace kvdepot::cuda
