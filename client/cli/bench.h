#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace kvdepot::cli {

struct BenchOptions {
  // Empty to start daemons of the right sizes for the occasion.
  std::string socket;
  std::string device = "auto";
  std::string tier = "all";
  // Where the disk tier's files go, in a folder that is removed afterwards.
  std::string disk = "/var/tmp";
  int rounds = 10;
  uint32_t layers = 32;
};

// `kvdepot bench`.
absl::Status PrintBench(const BenchOptions& options, bool json);

}  // namespace kvdepot::cli
