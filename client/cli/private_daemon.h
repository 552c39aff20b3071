#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/scratch_folder.h"
#include "core/base/basics.h"

namespace kvdepot::cli {

// A kvdepotd from this program's folder, on a socket of its own, that ends when this does.
class PrivateDaemon : Immovable {
 public:
  // Returns once its pool is fully grown.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start(uint64_t host_bytes,
                                                              std::vector<std::string> options);
  ~PrivateDaemon();

  std::string socket() const { return folder_->path() / "kvdepot.sock"; }

 private:
  PrivateDaemon() = default;
  absl::Status AwaitGrown();

  std::unique_ptr<ScratchFolder> folder_;
  pid_t pid_ = -1;
};

}  // namespace kvdepot::cli
