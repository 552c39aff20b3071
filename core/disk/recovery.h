#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/disk/data_file.h"
#include "core/disk/format.h"
#include "core/disk/index_file.h"
#include "core/pool/page_allocator.h"

namespace kvdepot::disk {

struct Recovered {
  // The oldest first.
  std::vector<std::unique_ptr<Record>> records;
  uint32_t data_pages = 0;
  // Those of them that no record has.
  PageAllocator free{0, UINT32_MAX};
  Wear wear;
  // The index file says anything but this, so it must be replaced and not appended to.
  bool stale_index = false;
};

// Reads a store as it was left, whichever way. Reads no chunk, unless the store is larger than
// `limits`: it then keeps the newest chunks that fit, and moves them down.
absl::StatusOr<Recovered> Recover(const Folder& folder, IndexFile& index, const DataFile& data,
                                  Limits limits);

}  // namespace kvdepot::disk
