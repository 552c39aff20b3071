#pragma once

namespace kvdepot::cuda {

// copy_kernel.cu as a fat binary, for every GPU architecture that the toolkit knows.
const void* CopyKernelImage();

}  // namespace kvdepot::cuda
