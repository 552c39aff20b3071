#pragma once

#include <string>

#include "absl/status/status.h"

namespace kvdepot::cli {

// `kvdepot status`. An empty `socket` stands for the default.
absl::Status PrintStatus(const std::string& socket, bool json);

}  // namespace kvdepot::cli
