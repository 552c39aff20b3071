// Mapped memory: private for the host pool, and sealed memfds for what two processes share.
#pragma once

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/unique_fd.h"

namespace kvdepot {

inline constexpr size_t kHugePageBytes = 2 * kMiB;

// Owns a readable and writable mapping that starts on a huge page boundary.
class MemoryMap {
 public:
  // Address space that takes no memory until it is touched, and then takes huge pages if it can.
  static absl::StatusOr<MemoryMap> Private(size_t bytes);

  // All of a memfd, which may come from an untrusted process. Refuses a file that could shrink,
  // since touching the lost part would kill this process.
  static absl::StatusOr<MemoryMap> Shared(int memfd);

  MemoryMap() = default;
  MemoryMap(MemoryMap&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  MemoryMap& operator=(MemoryMap other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MemoryMap();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  static absl::StatusOr<MemoryMap> Map(size_t bytes, int flags, int fd);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

uint64_t MachineMemoryBytes();

// A memfd of `bytes` zeros whose size is sealed. `name` shows in /proc/PID/maps.
absl::StatusOr<UniqueFd> CreateSealedMemfd(const char* name, size_t bytes);

}  // namespace kvdepot
