// A GPU's primary context, and the objects that live in it.
#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "cuda/driver.h"

namespace kvdepot::cuda {

// The primary context is the one that torch and the CUDA runtime use too.
class Context : Immovable {
 public:
  // Ordinals differ from process to process, so only a UUID may come from another.
  static absl::StatusOr<std::shared_ptr<Context>> OfOrdinal(int ordinal);
  static absl::StatusOr<std::shared_ptr<Context>> OfUuid(const std::string& uuid);
  ~Context() { TheDriver().DevicePrimaryCtxRelease(device_); }

  const std::string& uuid() const { return uuid_; }
  const std::string& name() const { return name_; }

 private:
  friend class Current;

  Context(CUdevice device, CUcontext context, std::string uuid, std::string name)
      : device_(device), context_(context), uuid_(std::move(uuid)), name_(std::move(name)) {}

  const CUdevice device_;
  CUcontext const context_;
  const std::string uuid_;
  const std::string name_;
};

// Makes a context current on this thread, and then puts back the one that was.
class Current : Immovable {
 public:
  explicit Current(const Context& context)
      : pushed_(TheDriver().CtxPushCurrent(context.context_) == CUDA_SUCCESS) {}
  ~Current() {
    CUcontext popped = nullptr;
    if (pushed_) TheDriver().CtxPopCurrent(&popped);
  }

 private:
  // If not, the calls that follow fail for the same reason, and say so.
  const bool pushed_;
};

// Frees an object with one of the driver's calls. The context must outlive it.
template <auto Free>
struct FreeIn {
  const Context* context = nullptr;

  void operator()(auto* object) const {
    const Current current(*context);
    (TheDriver().*Free)(object);
  }
};

using Event = std::unique_ptr<CUevent_st, FreeIn<&Driver::EventDestroy>>;
using Stream = std::unique_ptr<CUstream_st, FreeIn<&Driver::StreamDestroy>>;
using Module = std::unique_ptr<CUmod_st, FreeIn<&Driver::ModuleUnload>>;
using PinnedMemory = std::unique_ptr<void, FreeIn<&Driver::MemFreeHost>>;

absl::StatusOr<Event> NewEvent(const Context& context, unsigned flags);
// It does not synchronise with the default stream.
absl::StatusOr<Stream> NewStream(const Context& context);
absl::StatusOr<PinnedMemory> NewPinnedMemory(const Context& context, size_t bytes);

// With unified addressing, the driver tells a host address from a device's by itself.
inline CUdeviceptr UnifiedAddress(const void* host) { return reinterpret_cast<uintptr_t>(host); }

}  // namespace kvdepot::cuda
