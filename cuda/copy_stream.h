#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "core/device/device.h"
#include "cuda/context.h"
#include "cuda/device.h"
#include "cuda/pinned_pool.h"

namespace kvdepot::cuda {

// A CUDA stream that takes up to `depth` batches at a time. `kernel` may be null, and then all
// pieces go by DMA. `context` and `pool` must outlive it.
absl::StatusOr<std::unique_ptr<CopyStream>> NewCopyStream(const Context& context, PinnedPool& pool,
                                                          CUfunction kernel,
                                                          const DeviceOptions& options,
                                                          size_t depth);

}  // namespace kvdepot::cuda
