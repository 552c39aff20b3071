#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "core/disk/folder.h"

namespace kvdepot::disk {

struct Verified {
  uint64_t chunks = 0;
  uint64_t bytes = 0;
  uint64_t damaged_chunks = 0;
  // In the index and the headers. The chunks that these named are not counted above.
  uint64_t damaged_metadata_bytes = 0;
};

// Reads all of a store and checks every checksum. Changes nothing. `progress` is called now and
// then, on this thread, with the bytes checked and their total.
absl::StatusOr<Verified> Verify(Folder& folder,
                                const std::function<void(uint64_t, uint64_t)>& progress);

}  // namespace kvdepot::disk
