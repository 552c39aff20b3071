// Finding the driver's functions, and its devices and contexts.

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/sim_cuda/sim.h"

namespace kvdepot::sim {
namespace {

constexpr int kDevices = 2;

struct Entry {
  int version;
  void* function;
};

std::map<std::string_view, Entry>& Entries() {
  static auto* const entries = new std::map<std::string_view, Entry>;
  return *entries;
}

std::atomic<bool> initialised = false;
std::atomic<CUresult> sticky_error = CUDA_SUCCESS;
std::array<CUctx_st, kDevices> contexts = {{{0}, {1}}};
std::array<std::atomic<int>, kDevices> retained;

// Plain data, since contexts are pushed while a thread's destructors run.
thread_local std::array<CUcontext, 16> stack;
thread_local size_t depth = 0;

CUresult CheckDevice(CUdevice device) {
  if (!initialised) return Refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit must come first");
  return device >= 0 && device < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult Init(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult GetErrorName(CUresult /*error*/, const char** name) {
  *name = "simulated error";
  return CUDA_SUCCESS;
}

CUresult DeviceGetCount(int* count) {
  *count = kDevices;
  return CheckDevice(0);
}

CUresult DeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CheckDevice(ordinal);
}

CUresult DeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, static_cast<size_t>(size), "simulated CUDA driver %d (not a GPU)", device);
  return CheckDevice(device);
}

CUresult DeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memset(uuid->bytes, 0xA0 + device, sizeof(uuid->bytes));
  return CheckDevice(device);
}

CUresult DevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SIM_TRY(CheckDevice(device));
  if (const char* file = std::getenv("KVDEPOT_SIM_FULL_WHILE"); file && access(file, F_OK) == 0) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  ++retained[device];
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult DevicePrimaryCtxRelease(CUdevice device) {
  SIM_TRY(CheckDevice(device));
  if (retained[device] == 0) return Refuse(CUDA_ERROR_INVALID_CONTEXT, "released too often");
  --retained[device];
  return CUDA_SUCCESS;
}

CUresult CtxPushCurrent(CUcontext context) {
  if (context == nullptr || depth == stack.size()) return CUDA_ERROR_INVALID_VALUE;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult CtxPopCurrent(CUcontext* context) {
  if (depth == 0) return Refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
  *context = stack[--depth];
  return CUDA_SUCCESS;
}

// Nothing here captures graphs.
CUresult ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(current, *mode);
  return CUDA_SUCCESS;
}

SIM_EXPORT(Init, 2000);
SIM_EXPORT(GetErrorName, 6000);
SIM_EXPORT(DeviceGetCount, 2000);
SIM_EXPORT(DeviceGet, 2000);
SIM_EXPORT(DeviceGetName, 2000);
SIM_EXPORT(DeviceGetUuid, 11040);
SIM_EXPORT(DevicePrimaryCtxRetain, 7000);
SIM_EXPORT(DevicePrimaryCtxRelease, 11000);
SIM_EXPORT(CtxPushCurrent, 4000);
SIM_EXPORT(CtxPopCurrent, 4000);
SIM_EXPORT(ThreadExchangeStreamCaptureMode, 10010);

}  // namespace

bool Export(std::string_view name, int version, void* function) {
  return Entries().emplace(name, Entry{.version = version, .function = function}).second;
}

int64_t Setting(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoll(text, nullptr, 10) : otherwise;
}

CUresult Refuse(CUresult error, const char* rule) {
  std::fprintf(stderr, "simulated CUDA driver: %s\n", rule);
  return error;
}

CUcontext CurrentContext() { return depth > 0 ? stack[depth - 1] : nullptr; }

CUresult CheckContext() {
  if (depth == 0) return Refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  if (retained[CurrentContext()->device] == 0) {
    return Refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released");
  }
  return sticky_error;
}

CUresult StickyError() { return sticky_error; }

void SetStickyError(CUresult error) { sticky_error = error; }

}  // namespace kvdepot::sim

// Each function exists in one version only, and asking for another is taken for a mistake.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" __attribute__((visibility("default"))) CUresult
cuGetProcAddress(const char* name, void** function, int version, cuuint64_t /*flags*/,
                 CUdriverProcAddressQueryResult* /*status*/) {
  if (version > kvdepot::sim::Setting("KVDEPOT_SIM_VERSION", 13000))
    return CUDA_ERROR_INVALID_VALUE;
  const auto& entries = kvdepot::sim::Entries();
  const auto entry = entries.find(name);
  const bool found = entry != entries.end() && entry->second.version == version;
  *function = found ? entry->second.function : nullptr;
  return CUDA_SUCCESS;
}
