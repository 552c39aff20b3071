#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/memory_map.h"
#include "core/base/unique_fd.h"

namespace kvdepot::client {

// Host memory that the daemon can map: where a CPU worker keeps its KV.
class SharedBuffer : Immovable {
 public:
  // Zeroed, faulted in, and on huge pages where the kernel allows.
  static absl::StatusOr<std::shared_ptr<SharedBuffer>> Create(size_t bytes);

  // The live buffer that `address` lies in, or null.
  static std::shared_ptr<SharedBuffer> Find(const void* address);

  ~SharedBuffer();

  std::byte* data() const { return map_.data(); }
  size_t size() const { return map_.size(); }
  int fd() const { return fd_.get(); }

 private:
  SharedBuffer(UniqueFd fd, MemoryMap map) : fd_(std::move(fd)), map_(std::move(map)) {}

  const UniqueFd fd_;
  const MemoryMap map_;
};

}  // namespace kvdepot::client
