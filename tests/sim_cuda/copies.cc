// DMA, and the one kernel.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "cuda/copy_kernel.h"
#include "tests/sim_cuda/memory.h"
#include "tests/sim_cuda/sim.h"

// Both stand for the kernel as loaded into one context.
struct CUfunc_st {
  CUcontext context;
};
struct CUmod_st {
  CUfunc_st kernel;
};

namespace kvdepot::sim {
namespace {

using cuda::KernelPiece;

// The real driver has been seen to crash not far above this.
constexpr size_t kMostCopiesInBatch = 40'000;

CUresult InjectFault() {
  static std::atomic<int64_t> left = Setting("KVDEPOT_SIM_FAULT_AFTER", INT64_MAX);
  return left-- > 0 ? CUDA_SUCCESS : Refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "injected fault");
}

void Tell(const std::string& line) {
  if (const char* path = std::getenv("KVDEPOT_SIM_COPY_LOG"))
    std::ofstream(path, std::ios::app) << line;
}

CUresult EnqueueCopies(std::vector<KernelPiece> copies, CUstream stream) {
  SIM_TRY(CheckContext());
  Tell("dma\n");
  const int device = CurrentContext()->device;
  for (const KernelPiece& copy : copies) {
    if (!ForCopy(device, copy.from, copy.bytes).region ||
        !ForCopy(device, copy.to, copy.bytes).region) {
      return Refuse(CUDA_ERROR_INVALID_VALUE, "a copy must lie in one allocation or registration");
    }
  }
  return Enqueue(stream, [device, copies = std::move(copies)](std::mt19937& random) mutable {
    SIM_TRY(InjectFault());
    std::ranges::shuffle(copies, random);
    for (const KernelPiece& copy : copies) {
      const Access from = ForCopy(device, copy.from, copy.bytes);
      const Access to = ForCopy(device, copy.to, copy.bytes);
      if (!from.region || !to.region) {
        return Refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "memory was freed while a copy was queued");
      }
      std::memmove(to.data, from.data, copy.bytes);
    }
    return CUDA_SUCCESS;
  });
}

CUresult MemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return EnqueueCopies({{.from = from, .to = to, .bytes = bytes}}, stream);
}

CUresult MemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  SIM_TRY(CheckContext());
  const int device = CurrentContext()->device;
  if (!ForCopy(device, to, bytes).region) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "a memset must lie in one allocation");
  }
  return Enqueue(stream, [=](std::mt19937& /*random*/) {
    const Access access = ForCopy(device, to, bytes);
    if (!access.region) {
      return Refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "memory was freed while a memset was queued");
    }
    std::memset(access.data, value, bytes);
    return CUDA_SUCCESS;
  });
}

// NOLINTBEGIN(readability-non-const-parameter): the driver's signature
CUresult MemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* bytes, size_t count,
                          CUmemcpyAttributes* attributes, size_t* attributes_from,
                          size_t attribute_count, size_t* /*failed_at*/, CUstream stream) {
  // NOLINTEND(readability-non-const-parameter)
  if (stream == nullptr || stream == CU_STREAM_LEGACY) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "a batch cannot go on the default stream");
  }
  if (count > kMostCopiesInBatch || attribute_count == 0 || attribute_count > count ||
      attributes_from[0] != 0) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "a batch has too many copies, or some lack attributes");
  }
  for (size_t i = 0; i < attribute_count; ++i) {
    if (attributes[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_INVALID) {
      return Refuse(CUDA_ERROR_INVALID_VALUE, "a batch needs srcAccessOrder");
    }
  }
  std::vector<KernelPiece> copies(count);
  for (size_t i = 0; i < count; ++i) copies[i] = {.from = from[i], .to = to[i], .bytes = bytes[i]};
  return EnqueueCopies(std::move(copies), stream);
}

// The kernel's way to memory. Throws on an access that would fault on a GPU.
class CheckedMemory {
 public:
  struct Fault {
    CUresult error;
  };

  explicit CheckedMemory(int device) : device_(device) {}

  template <typename T>
  T* At(uint64_t address) {
    if (address % alignof(T) != 0) throw Fault{CUDA_ERROR_MISALIGNED_ADDRESS};
    for (const auto& region : recent_) {
      if (!region) continue;
      const uint64_t offset = address - region->device_address();
      if (offset < region->bytes && sizeof(T) <= region->bytes - offset) {
        return reinterpret_cast<T*>(region->data + offset);
      }
    }
    const Access access = ForKernel(device_, address, sizeof(T));
    if (!access.region) throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS};
    recent_[misses_++ % recent_.size()] = access.region;
    return reinterpret_cast<T*>(access.data);
  }

 private:
  const int device_;
  std::array<std::shared_ptr<const Region>, 4> recent_;
  size_t misses_ = 0;
};

CUresult ModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;
  SIM_TRY(CheckContext());
  if (std::memcmp(image, &kFatBinaryMagic, sizeof(kFatBinaryMagic)) != 0) {
    return Refuse(CUDA_ERROR_INVALID_IMAGE, "the image is not a fat binary");
  }
  if (Setting("KVDEPOT_SIM_VERSION", CUDA_VERSION) / 1000 < CUDA_VERSION / 1000) {
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  }
  *module = new CUmod_st{{CurrentContext()}};
  return CUDA_SUCCESS;
}

CUresult ModuleUnload(CUmodule module) {
  delete module;
  return CheckContext();
}

CUresult ModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  SIM_TRY(CheckContext());
  if (std::string_view(name) != cuda::kCopyKernelName) return CUDA_ERROR_NOT_FOUND;
  *function = &module->kernel;
  return CUDA_SUCCESS;
}

CUresult LaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads, unsigned threads_y, unsigned threads_z,
                      unsigned /*shared_bytes*/, CUstream stream, void** parameters,
                      void** /*extra*/) {
  SIM_TRY(CheckContext());
  if (function->context != CurrentContext()) {
    return Refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel was loaded into another context");
  }
  if (blocks == 0 || threads == 0 || threads > cuda::kBlockThreads ||
      blocks_y * blocks_z * threads_y * threads_z != 1) {
    return Refuse(CUDA_ERROR_INVALID_VALUE, "the launch is outside the kernel's bounds");
  }
  Tell("kernel " + std::to_string(blocks) + "\n");
  const cuda::KernelTable table = *static_cast<cuda::KernelTable*>(parameters[0]);
  return Enqueue(stream, [=, device = CurrentContext()->device](std::mt19937& random) {
    SIM_TRY(InjectFault());
    const uint32_t all = blocks * threads;
    const uint32_t first = random() % all;
    CheckedMemory memory(device);
    try {
      for (uint32_t i = 0; i < all; ++i) cuda::CopyAsThread(table, (first + i) % all, all, memory);
    } catch (const CheckedMemory::Fault& fault) {
      return Refuse(fault.error, "the kernel touched memory that it may not");
    }
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT(MemcpyAsync, 4000);
SIM_EXPORT(MemcpyBatchAsync, 12080);
SIM_EXPORT(MemsetD8Async, 3020);
SIM_EXPORT(ModuleLoadData, 2000);
SIM_EXPORT(ModuleUnload, 2000);
SIM_EXPORT(ModuleGetFunction, 2000);
SIM_EXPORT(LaunchKernel, 4000);

}  // namespace
}  // namespace kvdepot::sim
