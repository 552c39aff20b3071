// The CUDA driver, loaded at run time so that one binary serves machines with and without a GPU.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/status/statusor.h"

// Each call with the version of the signature that is used.
#define KVDEPOT_CUDA_CALLS(X)       \
  X(CtxPopCurrent, 4000)            \
  X(CtxPushCurrent, 4000)           \
  X(DeviceGet, 2000)                \
  X(DeviceGetCount, 2000)           \
  X(DeviceGetName, 2000)            \
  X(DeviceGetUuid, 11040)           \
  X(DevicePrimaryCtxRelease, 11000) \
  X(DevicePrimaryCtxRetain, 7000)   \
  X(EventCreate, 2000)              \
  X(EventDestroy, 4000)             \
  X(EventQuery, 2000)               \
  X(EventRecord, 2000)              \
  X(EventSynchronize, 2000)         \
  X(GetErrorName, 6000)             \
  X(Init, 2000)                     \
  X(IpcCloseMemHandle, 4010)        \
  X(IpcGetMemHandle, 4010)          \
  X(IpcOpenMemHandle, 11000)        \
  X(LaunchKernel, 4000)             \
  X(MemAlloc, 3020)                 \
  X(MemFree, 3020)                  \
  X(MemFreeHost, 2000)              \
  X(MemGetAddressRange, 3020)       \
  X(MemHostAlloc, 2020)             \
  X(MemHostGetDevicePointer, 3020)  \
  X(MemHostRegister, 6050)          \
  X(MemHostUnregister, 4000)        \
  X(MemcpyAsync, 4000)              \
  X(MemsetD8Async, 3020)            \
  X(ModuleGetFunction, 2000)        \
  X(ModuleLoadData, 2000)           \
  X(ModuleUnload, 2000)             \
  X(PointerGetAttribute, 4000)      \
  X(StreamCreate, 2000)             \
  X(StreamDestroy, 4000)            \
  X(StreamSynchronize, 2000)        \
  X(ThreadExchangeStreamCaptureMode, 10010)

// Calls cu`name`, and gives its result as an absl::Status.
#define KVDEPOT_CU(name, ...) \
  ::kvdepot::cuda::ToStatus(::kvdepot::cuda::TheDriver().name(__VA_ARGS__), "cu" #name)

namespace kvdepot::cuda {

struct Driver {
#define KVDEPOT_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  KVDEPOT_CUDA_CALLS(KVDEPOT_DECLARE)
#undef KVDEPOT_DECLARE
  // Null before CUDA 12.8. Later drivers keep this signature beside their own.
  PFN_cuMemcpyBatchAsync_v12080 MemcpyBatchAsync = nullptr;
};

// Loads and initialises libcuda.so.1, or the library that $KVDEPOT_CUDA_DRIVER names, once.
absl::Status LoadDriver();

// Only after LoadDriver() has succeeded.
const Driver& TheDriver();

absl::Status ToStatus(CUresult result, const char* call);

// Whether `status` is one after which CUDA cannot be used again by this process.
bool IsSticky(const absl::Status& status);

}  // namespace kvdepot::cuda
