#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/disk/folder.h"
#include "core/disk/log.h"

namespace kvdepot::disk {

// The file that says which chunks the data file has. Not thread-safe.
class IndexFile {
 public:
  static absl::StatusOr<IndexFile> Open(Folder& folder, Folder::Access access);

  // All that can be read of it. A bad header counts as damage.
  Replayed Load();

  // Up to the end of its entries.
  uint64_t bytes() const { return bytes_; }

  // Both sync. After an error, only Replace() may follow.
  absl::Status Append(std::string entries);
  // A crash leaves the old entries or the new. Where no second file can be had, some of each.
  absl::Status Replace(const std::string& entries);

 private:
  IndexFile(Folder& folder, std::unique_ptr<File> file, uint64_t bytes)
      : folder_(&folder), file_(std::move(file)), bytes_(bytes) {}

  absl::Status ReplaceByRenaming(std::string& contents);

  Folder* folder_;
  std::unique_ptr<File> file_;
  uint64_t bytes_;
};

}  // namespace kvdepot::disk
