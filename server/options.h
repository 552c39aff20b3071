#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "cuda/device.h"

namespace kvdepot::server {

struct Options {
  // Empty for the default.
  std::string socket;
  uint64_t host_bytes = 0;
  int copy_threads = 0;
  cuda::DeviceOptions cuda;
};

// The options, or the code to exit with once help or an error has been printed.
std::variant<Options, int> ParseOptions(int argc, char** argv);

}  // namespace kvdepot::server
