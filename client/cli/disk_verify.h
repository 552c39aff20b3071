#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kvdepot::cli {

// `kvdepot disk verify`. An error if any of the stores is damaged or cannot be checked.
absl::Status PrintVerify(const std::vector<std::string>& paths, bool json);

}  // namespace kvdepot::cli
