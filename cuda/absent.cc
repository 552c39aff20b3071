// Takes the place of this folder in a build without the CUDA Toolkit.

#include "cuda/buffer.h"
#include "cuda/device.h"
#include "cuda/worker.h"
#include "cuda/writer.h"

namespace kvdepot::cuda {
namespace {

absl::Status Absent() {
  return absl::UnimplementedError(
      "this build of kvdepot has no CUDA: install the CUDA Toolkit, 12.8 or later, and rebuild");
}

}  // namespace

bool IsBuilt() { return false; }

bool HasGpu() { return false; }

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& /*uuid*/, HostPool& /*pool*/,
                                                   const DeviceOptions& /*options*/) {
  return Absent();
}

absl::StatusOr<Export> ExportAllocation(uint64_t /*address*/) { return Absent(); }

absl::StatusOr<std::unique_ptr<StreamWatcher>> StreamWatcher::Create(
    const std::string& /*device_uuid*/) {
  return Absent();
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(const std::string& /*device_uuid*/) {
  return Absent();
}

absl::StatusOr<std::unique_ptr<Buffer>> Buffer::Allocate(size_t /*bytes*/) { return Absent(); }

}  // namespace kvdepot::cuda
