// Sizes and untrusted names as people read and write them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace kvdepot {

// "512 B", "1.50 GiB".
std::string FormatBytes(uint64_t bytes);

// `text` in quotes, with anything that a terminal would act on escaped.
std::string Quoted(absl::string_view text);

}  // namespace kvdepot
