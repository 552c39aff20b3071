// kvdepot sequences
#pragma once

#include <string>

#include "absl/status/status.h"
#include "core/names/name.h"

namespace kvdepot::cli {

// An empty `socket` stands for the default.
absl::Status PrintSequences(const std::string& socket, const NameFilter& filter, bool json);

// NotFound if `filter` has an id and picks nothing.
absl::Status ReleaseSequences(const std::string& socket, const NameFilter& filter, bool json);

}  // namespace kvdepot::cli
