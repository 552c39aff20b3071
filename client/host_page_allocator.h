#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/layout/page_copy.h"

namespace kvdepot::client {

// Hands out an attachment's host pages. It never asks the daemon. Thread-safe.
class HostPageAllocator : Immovable {
 public:
  explicit HostPageAllocator(uint32_t count);

  uint32_t count() const { return static_cast<uint32_t>(epochs_.size()); }
  uint32_t available() const;

  // None if too few are free. The pages hold nothing until they are written.
  std::optional<std::vector<PageHandle>> Allocate(uint32_t count);
  // Frees none unless each is allocated, and is named once.
  absl::Status Free(std::span<const PageHandle> handles);

  // Checks that each is allocated. `name` is that of the argument.
  absl::Status Check(std::span<const PageHandle> handles, const char* name) const;

  // What the daemon is to call pages that have been checked. Each write gives them a new epoch
  // there, so a load fails unless the latest write has gone through, even one that the daemon never
  // saw.
  std::vector<PageHandle> NamesFor(Direction direction, std::span<const PageHandle> handles);

 private:
  absl::Status CheckOne(std::span<const PageHandle> handles, size_t index, const char* name) const;

  mutable std::mutex mutex_;
  std::vector<uint32_t> epochs_;  // odd while the page is allocated
  std::vector<uint32_t> writes_;  // the epoch at the daemon
  std::vector<uint32_t> free_;    // the last goes first
};

}  // namespace kvdepot::client
