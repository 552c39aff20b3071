#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot::cli {

// A kvdepotd from this program's folder, on a socket of its own, that ends when this does.
class PrivateDaemon : Immovable {
 public:
  // Returns once its pool is fully grown.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start(uint64_t host_bytes);
  ~PrivateDaemon();

  std::string socket() const { return folder_ / "kvdepot.sock"; }

 private:
  explicit PrivateDaemon(std::filesystem::path folder) : folder_(std::move(folder)) {}
  absl::Status Spawn(uint64_t host_bytes);
  absl::Status AwaitGrown();

  const std::filesystem::path folder_;
  pid_t pid_ = -1;
};

}  // namespace kvdepot::cli
