#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/spans.h"
#include "core/disk/folder.h"
#include "core/disk/record.h"
#include "core/tier/backend.h"

namespace kvdepot::disk {

// The file that has the chunks' bytes and their checksums. They move straight to and from the
// caller's memory, but for a block that a slice shares with its neighbour.
//
// Thread-safe. A checksum that does not match is DataLoss.
class DataFile {
 public:
  // To write, it puts the header in place.
  static absl::StatusOr<DataFile> Open(Folder& folder, Folder::Access access);

  File& file() const { return *file_; }
  bool HasSoundHeader() const;

  // Returns the chunk's seal.
  absl::StatusOr<uint64_t> Write(const PageList& runs, const WriteOrder& order) const;

  // The checksum of each slice.
  using Table = std::vector<uint64_t>;
  absl::StatusOr<Table> ReadTable(const Record& record) const;

  // As TierChunk::Read().
  absl::Status Read(const Record& record, const Table& table, LayerRange layers,
                    const Spans& to) const;

  // Copies pages as they are.
  absl::Status Copy(PageRun from, const PageList& to) const;

 private:
  explicit DataFile(std::unique_ptr<File> file) : file_(std::move(file)) {}

  // `offset` is counted through `runs`.
  absl::Status Move(decltype(&File::Read) move, const PageList& runs, uint64_t offset,
                    const Spans& memory) const;

  std::unique_ptr<File> file_;
};

// Zeroed memory that direct I/O can use.
class Blocks {
 public:
  explicit Blocks(uint64_t least_bytes) : blocks_(DivideRoundingUp(least_bytes, kIoBlockBytes)) {}

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(blocks_)); }

 private:
  struct alignas(kIoBlockBytes) Block {
    std::array<std::byte, kIoBlockBytes> bytes;
  };
  std::vector<Block> blocks_;
};

}  // namespace kvdepot::disk
