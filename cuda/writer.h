// Changes a worker's GPU memory from inside the worker. This header needs no toolkit.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "cuda/worker.h"

namespace kvdepot::cuda {

// One contiguous copy, or with no `from` as many zeros.
struct Write {
  uint64_t to = 0;
  uint64_t from = 0;
  uint64_t bytes = 0;
};

class Writer : Immovable {
 public:
  static absl::StatusOr<std::unique_ptr<Writer>> Create(const std::string& device_uuid);
  virtual ~Writer() = default;

  // Queues `writes` behind the work now on `stream`. Does not wait for them.
  virtual absl::Status Enqueue(std::span<const Write> writes, StreamHandle stream) const = 0;
};

}  // namespace kvdepot::cuda
