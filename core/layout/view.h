// A worker's description of its KV memory, as it arrives.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kvdepot {

// Numbered as on the wire.
enum class AxisName : uint8_t { kKv = 1, kBlock, kToken, kHead, kDim };

// The name as layouts spell it.
const char* Spelling(AxisName name);

struct Axis {
  AxisName name = AxisName::kDim;
  uint64_t size = 0;
  uint64_t stride = 0;  // in bytes
};

// One strided tensor inside a shared allocation.
struct View {
  uint32_t allocation = 0;
  uint64_t offset = 0;
  std::string dtype;
  uint32_t element_bytes = 0;
  std::vector<Axis> axes;

  // The axis of that name, with size 0 if there is none.
  Axis Find(AxisName name) const;

  // The axes from outermost to innermost, less those of size 1, whose strides mean nothing.
  std::vector<Axis> InMemoryOrder() const;

  // Checks that the axes make sense, and that all elements are distinct and inside the allocation.
  absl::Status Check(std::span<const uint64_t> allocation_bytes) const;
};

absl::Status CheckAllocationCount(size_t allocations);

// Layers that share one numbering of slots. A layer is one view, or several when K and V are
// separate tensors.
struct PoolViews {
  std::vector<std::vector<View>> layers;
  // Tokens in a block. Needed only when there is no token axis to tell.
  uint32_t block_size = 0;
  // Above 0 if only so many of the last tokens are needed.
  uint32_t window = 0;
  // A block holds the state after its last token, and no other is needed.
  bool recurrent = false;
  // The step of each layer, ascending. Empty for 0, 1, 2 and so on.
  std::vector<uint32_t> steps = {};
};

}  // namespace kvdepot
