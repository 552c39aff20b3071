#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot::cli {

// A disk's ceiling: the seconds that fio takes to write and sync `bytes`, or to read them, in a
// file that it keeps in `folder`. NotFound if fio is not installed.
absl::StatusOr<double> TimeFio(const std::filesystem::path& folder, Direction direction,
                               uint64_t bytes, bool direct_io);

}  // namespace kvdepot::cli
