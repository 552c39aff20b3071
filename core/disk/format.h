// The files of a store. docs/disk-format.md describes every byte, and changes with this.
#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/disk/folder.h"

namespace kvdepot::disk {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint32_t kFormatVersion = 1;

// Each file starts with its own name, and the version.
inline constexpr const char* kDataName = "kvdepot.data";
inline constexpr const char* kIndexName = "kvdepot.index";
inline constexpr size_t kHeaderBytes = 24;
std::string HeaderOf(const char* name);

// Whether the folder has a store: at least one file with a sound header. An error if it is in
// another version, or if files of those names are something else. Changes nothing.
absl::StatusOr<bool> HasStore(Folder& folder);

// The unit in which the data file is given out. Page 0 has the header.
inline constexpr uint64_t kPageBytes = 16 * kKiB;

// How a store's size is shared out.
struct Limits {
  static constexpr uint64_t kLeastBytes = kMiB;
  static constexpr uint64_t kMostBytes = kPageBytes << 31U;

  explicit Limits(uint64_t bytes)
      : snapshot_bytes(((bytes / 64) + (48 * kKiB)) / 3),
        log_bytes(2 * snapshot_bytes),
        index_bytes(snapshot_bytes + log_bytes + (16 * kKiB)),
        data_pages(
            static_cast<uint32_t>(bytes > index_bytes ? (bytes - index_bytes) / kPageBytes : 0)) {}

  // The index with one record for each chunk, and the most that it may then grow to. While the one
  // replaces the other, both are there, and take whole blocks.
  uint64_t snapshot_bytes;
  uint64_t log_bytes;
  uint64_t index_bytes;
  uint32_t data_pages;
};

}  // namespace kvdepot::disk
