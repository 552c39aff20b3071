#include "cuda/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/base/status.h"

namespace kvdepot::cuda {
namespace {

// Those of which cuda.h says that the process must be relaunched, and a lost or damaged GPU.
constexpr std::array kStickyErrors = {CUDA_ERROR_ECC_UNCORRECTABLE,
                                      CUDA_ERROR_NVLINK_UNCORRECTABLE,
                                      CUDA_ERROR_CONTAINED,
                                      CUDA_ERROR_ILLEGAL_ADDRESS,
                                      CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_ASSERT,
                                      CUDA_ERROR_HARDWARE_STACK_ERROR,
                                      CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                      CUDA_ERROR_MISALIGNED_ADDRESS,
                                      CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                      CUDA_ERROR_INVALID_PC,
                                      CUDA_ERROR_LAUNCH_FAILED,
                                      CUDA_ERROR_TENSOR_MEMORY_LEAK,
                                      CUDA_ERROR_MPS_CLIENT_TERMINATED,
                                      CUDA_ERROR_EXTERNAL_DEVICE};

Driver driver;

template <typename Function>
bool Find(PFN_cuGetProcAddress_v12000 find, const char* name, int version, Function& function) {
  void* address = nullptr;
  if (find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS) {
    function = reinterpret_cast<Function>(address);
  }
  return function != nullptr;
}

absl::Status Load() {
  const char* named = secure_getenv("KVDEPOT_CUDA_DRIVER");
  void* library = dlopen(named != nullptr ? named : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return FailedPrecondition("cannot load the CUDA driver: ", dlerror());
  const auto find =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (find == nullptr) return FailedPrecondition("the CUDA driver is older than 12.0: upgrade it");

  const char* missing = nullptr;
#define KVDEPOT_FIND(name, version) \
  if (!Find(find, "cu" #name, version, driver.name)) missing = "cu" #name;
  KVDEPOT_CUDA_CALLS(KVDEPOT_FIND)
#undef KVDEPOT_FIND
  if (missing != nullptr) return FailedPrecondition("the CUDA driver has no ", missing);
  Find(find, "cuMemcpyBatchAsync", 12080, driver.MemcpyBatchAsync);
  return KVDEPOT_CU(Init, 0);
}

}  // namespace

absl::Status LoadDriver() {
  static const auto* const status = new absl::Status(Load());
  return *status;
}

const Driver& TheDriver() { return driver; }

absl::Status ToStatus(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  driver.GetErrorName(result, &name);
  const std::string message = absl::StrCat(call, ": ", name != nullptr ? name : "error", " (",
                                           static_cast<int>(result), ")");
  if (std::ranges::count(kStickyErrors, result) > 0) return absl::AbortedError(message);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return absl::ResourceExhaustedError(message);
  return absl::FailedPreconditionError(message);
}

bool IsSticky(const absl::Status& status) { return absl::IsAborted(status); }

}  // namespace kvdepot::cuda
