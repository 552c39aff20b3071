#include "cuda/kernel_image.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "kvdepot_kernel_image: .incbin \"" KVDEPOT_KERNEL_IMAGE
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char kvdepot_kernel_image;

namespace kvdepot::cuda {

const void* CopyKernelImage() { return &kvdepot_kernel_image; }

}  // namespace kvdepot::cuda
