#include "cuda/context.h"

#include <array>

#include "absl/strings/escaping.h"
#include "core/base/status.h"

namespace kvdepot::cuda {
namespace {

absl::StatusOr<std::string> UuidOf(int ordinal) {
  CUdevice device = 0;
  CUuuid uuid{};
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DeviceGet, &device, ordinal));
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DeviceGetUuid, &uuid, device));
  return std::string(uuid.bytes, sizeof(uuid.bytes));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Context>> Context::OfOrdinal(int ordinal) {
  KVDEPOT_RETURN_IF_ERROR(LoadDriver());
  KVDEPOT_ASSIGN_OR_RETURN(std::string uuid, UuidOf(ordinal));
  CUdevice device = 0;
  std::array<char, 256> name{};
  CUcontext context = nullptr;
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DeviceGet, &device, ordinal));
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DeviceGetName, name.data(), name.size() - 1, device));
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DevicePrimaryCtxRetain, &context, device));
  return std::shared_ptr<Context>(new Context(device, context, std::move(uuid), name.data()));
}

absl::StatusOr<std::shared_ptr<Context>> Context::OfUuid(const std::string& uuid) {
  KVDEPOT_RETURN_IF_ERROR(LoadDriver());
  int count = 0;
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(DeviceGetCount, &count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    KVDEPOT_ASSIGN_OR_RETURN(const std::string candidate, UuidOf(ordinal));
    if (candidate == uuid) return OfOrdinal(ordinal);
  }
  return absl::NotFoundError(absl::StrCat(
      "the GPU ", absl::BytesToHexString(uuid.substr(0, sizeof(CUuuid))), " is not among the ",
      count, " that the daemon sees: check its CUDA_VISIBLE_DEVICES, or its container's devices"));
}

absl::StatusOr<Event> NewEvent(const Context& context, unsigned flags) {
  const Current current(context);
  CUevent event = nullptr;
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(EventCreate, &event, flags | CU_EVENT_DISABLE_TIMING));
  return Event(event, {&context});
}

absl::StatusOr<Stream> NewStream(const Context& context) {
  const Current current(context);
  CUstream stream = nullptr;
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return Stream(stream, {&context});
}

absl::StatusOr<PinnedMemory> NewPinnedMemory(const Context& context, size_t bytes) {
  const Current current(context);
  void* memory = nullptr;
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(MemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  return PinnedMemory(memory, {&context});
}

}  // namespace kvdepot::cuda
