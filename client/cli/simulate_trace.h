#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/simulate_progress.h"
#include "core/simulation/trace.h"

namespace kvdepot::cli {

// Reads the format of docs/eviction.md. An error names the line.
absl::StatusOr<Trace> ReadTrace(const std::string& path, Progress& progress);

}  // namespace kvdepot::cli
