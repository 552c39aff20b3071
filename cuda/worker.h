// The worker's side of CUDA. This header needs no toolkit.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot::cuda {

// A CUstream or cudaStream_t of the GPU's primary context. 0 is the default stream.
using StreamHandle = uintptr_t;

// A whole allocation, ready for another process to open.
struct Export {
  std::string device_uuid;
  uint64_t base = 0;
  uint64_t bytes = 0;
  std::string ipc_handle;
};

// Exports the allocation that `address` lies in.
absl::StatusOr<Export> ExportAllocation(uint64_t address);

// Tells the host when a stream has got to a certain point, without holding up either.
//
// Thread-safe. Callbacks that have not run when it is destroyed never do.
class StreamWatcher : Immovable {
 public:
  static absl::StatusOr<std::unique_ptr<StreamWatcher>> Create(const std::string& device_uuid);
  virtual ~StreamWatcher() = default;

  // Calls `reached`, with OK once the work now on `stream` has finished or else with the error.
  // Callbacks of one `queue` run in the order given, whichever their streams. Other queues do not
  // wait for them.
  virtual void After(StreamHandle stream, const void* queue,
                     absl::AnyInvocable<void(absl::Status)> reached) = 0;
};

}  // namespace kvdepot::cuda
