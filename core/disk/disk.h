#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/disk/folder.h"
#include "core/tier/backend.h"

namespace kvdepot::disk {

struct Options {
  // Bounds all of the store's files together. Within the limits of format.h.
  uint64_t size_bytes = 0;
  // 0 for no limit.
  uint64_t write_bytes_a_day = 0;
};

// The store in `folder`, which is created if there is none. One in a foreign or newer format is
// refused and left as it is.
absl::StatusOr<std::unique_ptr<LocalBackend>> OpenDisk(std::unique_ptr<Folder> folder,
                                                       Options options);

}  // namespace kvdepot::disk
