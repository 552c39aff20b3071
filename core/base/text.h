// Sizes and untrusted names as people read and write them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace kvdepot {

// "512 B", "1.50 GiB".
std::string FormatBytes(uint64_t bytes);

// Takes "64GiB", "64Gi", "64G", "64 gb", "1.5TiB" and plain bytes. G is 10^9, and Gi 2^30.
absl::StatusOr<uint64_t> ParseBytes(absl::string_view text);

// `text` in quotes, with anything that a terminal would act on escaped.
std::string Quoted(absl::string_view text);

}  // namespace kvdepot
