#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot::cli {

// The benchmark's KV memory on one device, and that device's ceiling.
class BenchMemory : Immovable {
 public:
  // `device` is "cpu", "cuda" or "auto". No ceiling of more than `ceiling_bytes` will be asked for.
  static absl::StatusOr<std::unique_ptr<BenchMemory>> Allocate(const std::string& device,
                                                               size_t bytes, size_t ceiling_bytes);
  virtual ~BenchMemory() = default;

  virtual std::string device_name() const = 0;
  virtual bool on_gpu() const = 0;
  virtual void* data() const = 0;

  // The contents as the host sees them. Sync() copies them from the device for kStore, and to it
  // for kRetrieve.
  virtual std::span<std::byte> contents() const = 0;
  virtual absl::Status Sync(Direction direction) = 0;

  // One contiguous copy by the fastest plain means: every core's memcpy, or a pinned DMA. May
  // change the contents.
  virtual absl::Status CopyAtCeiling(Direction direction, size_t bytes) = 0;
};

}  // namespace kvdepot::cli
