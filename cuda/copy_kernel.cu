#include "cuda/copy_kernel.h"

namespace kvdepot::cuda {

struct GlobalMemory {
  template <typename T>
  __device__ T* At(uint64_t address) const {
    T* pointer = reinterpret_cast<T*>(address);
    __builtin_assume(__isGlobal(pointer));
    return pointer;
  }
};

extern "C" __global__ void __launch_bounds__(kBlockThreads) kvdepot_copy_pieces(KernelTable table) {
  GlobalMemory memory;
  CopyAsThread(table, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x, memory);
}

}  // namespace kvdepot::cuda
