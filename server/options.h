#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/disk/disk.h"
#include "core/names/name_table.h"
#include "core/redis/redis_tier.h"
#include "core/tier/tiers.h"
#include "cuda/device.h"

namespace kvdepot::server {

struct DiskOptions {
  std::string path;
  disk::Options store;
};

struct Options {
  // Empty for the default.
  std::string socket;
  uint64_t host_bytes = 0;
  NameLimits names;
  int copy_threads = 0;
  cuda::DeviceOptions cuda;
  std::vector<DiskOptions> disks;
  std::string policy = "default";
  // Empty to record none.
  std::string trace_path;
  std::optional<redis::Options> remote;
  bool disk_only = false;
  Duration disk_timeout = TierOptions().timeout;
  Duration drain_timeout = std::chrono::seconds(20);
};

// The options, or the code to exit with once help or an error has been printed. Overwrites any
// password in `argv`, which is what the process list shows.
std::variant<Options, int> ParseOptions(int argc, char** argv);

}  // namespace kvdepot::server
