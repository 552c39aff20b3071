// All that a disk tier asks of the file system. Tests put faults in between.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/spans.h"

namespace kvdepot::disk {

// Thread-safe. A full file system is ResourceExhausted.
class File : Immovable {
 public:
  virtual ~File() = default;

  // Both move every byte, or fail. Reading past the end is DataLoss.
  virtual absl::Status Read(uint64_t offset, const Spans& to) = 0;
  virtual absl::Status Write(uint64_t offset, const Spans& from) = 0;

  virtual absl::Status Sync() = 0;
  virtual absl::StatusOr<uint64_t> Size() = 0;
  // Growing takes the room at once, where the file system can.
  virtual absl::Status Resize(uint64_t bytes) = 0;

  // Bypasses the page cache from here on, where the file system can. Offsets, sizes and addresses
  // must then be multiples of kIoBlockBytes.
  virtual void GoDirect() = 0;
  virtual bool direct() const = 0;
};

// A locked directory. Thread-safe.
class Folder : Immovable {
 public:
  enum class Access : uint8_t {
    // Changes nothing. What is missing is NotFound.
    kRead,
    // Creates what is missing, for this user alone.
    kWrite,
  };

  virtual ~Folder() = default;

  virtual const std::string& path() const = 0;
  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& name, Access access) = 0;
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  virtual void Remove(const std::string& name) = 0;
  // Makes its list of names outlast a power cut.
  virtual absl::Status Sync() = 0;
  // What its file system has left.
  virtual uint64_t FreeBytes() = 0;
};

// Fails if another process has the directory, unless both only read.
absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, Folder::Access access);

}  // namespace kvdepot::disk
