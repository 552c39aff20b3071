// Keeps a forked child away from its parent's connection.
//
// The child inherits the sockets and the counter page, but none of the threads. If it ran so much
// as a destructor, it would cancel the parent's transfers or hang.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"

namespace kvdepot::client {

// Remembers which process it was made in.
class ForkGuard {
 public:
  ForkGuard();

  // An error in a child of that process.
  absl::Status Check() const;

 private:
  uint32_t forks_;
};

// Owns `object`, but leaves it alone in a forked child.
template <typename T>
std::shared_ptr<T> OwnInThisProcess(T* object) {
  return std::shared_ptr<T>(object, [guard = ForkGuard()](T* owned) {
    if (guard.Check().ok()) delete owned;
  });
}

}  // namespace kvdepot::client
