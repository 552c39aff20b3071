// A worker's KV memory, as the worker knows it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvdepot::client {

struct Tensor {
  // In a SharedBuffer, or in GPU memory.
  void* data = nullptr;
  bool on_gpu = false;
  // As PyTorch spells it: "bfloat16".
  std::string dtype;
  uint32_t element_bytes = 0;
  std::vector<int64_t> shape;
  // In elements. Empty if it is contiguous.
  std::vector<int64_t> strides = {};
};

// Layers that share one numbering of slots.
struct Pool {
  // The names of each tensor's axes, from kv, block, token, head and dim: "kv block token head
  // dim". `batch` is another name for block, and `seq` for token. With a `layer` axis, each entry
  // of `layers` stands for that many.
  std::string layout;
  // One tensor each, or K and then V.
  std::vector<std::vector<Tensor>> layers;
  // Tokens in a block. Needed only where there is no token axis.
  uint32_t block_size = 0;
  // Above 0 for sliding-window attention: only so many of the last tokens are needed.
  uint32_t window = 0;
  // With no token axis. A block holds the state after its last token, and only one is needed.
  bool recurrent = false;
  // Each layer's place in the forward pass, ascending. Empty for 0, 1, 2 and so on.
  std::vector<uint32_t> steps = {};
};

}  // namespace kvdepot::client
