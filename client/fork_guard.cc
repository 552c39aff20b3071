#include "client/fork_guard.h"

#include <pthread.h>

namespace kvdepot::client {
namespace {

// How many forks lie between this process and the one that first asked.
uint32_t Forks() {
  static uint32_t forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace

ForkGuard::ForkGuard() : forks_(Forks()) {}

absl::Status ForkGuard::Check() const {
  if (forks_ == Forks()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked from one that was connected to kvdepot, and gRPC does not survive "
      "a fork: connect only after forking, or start workers with \"spawn\"");
}

}  // namespace kvdepot::client
