#include "core/base/status.h"
#include "cuda/context.h"
#include "cuda/worker.h"

namespace kvdepot::cuda {

absl::StatusOr<Export> ExportAllocation(uint64_t address) {
  KVDEPOT_RETURN_IF_ERROR(LoadDriver());
  int ordinal = 0;
  if (const absl::Status status =
          KVDEPOT_CU(PointerGetAttribute, &ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
      !status.ok()) {
    return InvalidArgument("the tensor is not in GPU memory: ", status.message());
  }
  KVDEPOT_ASSIGN_OR_RETURN(const auto context, Context::OfOrdinal(ordinal));
  const Current current(*context);

  uint64_t exportable = 0;  // a boolean of a size that cuda.h does not give
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(PointerGetAttribute, &exportable,
                                     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address));
  if (exportable == 0) {
    return InvalidArgument(
        "CUDA IPC cannot share this tensor's memory, since it is not from cudaMalloc. With torch, "
        "take expandable_segments and backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF and "
        "PYTORCH_ALLOC_CONF");
  }
  CUdeviceptr base = 0;
  size_t bytes = 0;
  CUipcMemHandle handle{};
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(MemGetAddressRange, &base, &bytes, address));
  KVDEPOT_RETURN_IF_ERROR(KVDEPOT_CU(IpcGetMemHandle, &handle, base));
  return Export{.device_uuid = context->uuid(),
                .base = base,
                .bytes = bytes,
                .ipc_handle = std::string(handle.reserved, sizeof(handle.reserved))};
}

}  // namespace kvdepot::cuda
