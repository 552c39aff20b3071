#pragma once

#include <cstdint>

namespace kvdepot::client {

// What the cache holds of a prompt, and where.
struct Hit {
  // Leading tokens: the sum of the other three.
  uint32_t tokens = 0;
  uint32_t host_tokens = 0;
  uint32_t disk_tokens = 0;
  uint32_t remote_tokens = 0;
};

}  // namespace kvdepot::client
