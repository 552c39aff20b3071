#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/redis/topology.h"

namespace kvdepot::redis {

// Deletes the keys that match a pattern, from all nodes at once. Not thread-safe.
class Sweep {
 public:
  Sweep(Topology& topology, std::string pattern)
      : topology_(topology), pattern_(std::move(pattern)) {}

  // Does every node that it can, and calls `between` after each short step. After an error, the
  // next call takes up only the nodes that are not done, so what is written to the others stays.
  absl::Status Run(absl::FunctionRef<void()> between);

 private:
  struct Progress {
    std::string cursor = "0";
    uint32_t passes = 0;
  };

  absl::StatusOr<std::vector<std::shared_ptr<Node>>> ListNodes();
  // Takes from `nodes` those that have failed.
  absl::Status Step(std::vector<std::shared_ptr<Node>>& nodes, uint32_t pass);

  Topology& topology_;
  const std::string pattern_;
  std::map<std::string, Progress> progress_;  // by endpoint
};

}  // namespace kvdepot::redis
