// Telling when another process has exited. A closed socket cannot: a forked child holds it open.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/unique_fd.h"

namespace kvdepot {

// A descriptor that turns readable when this process has exited, in whichever process holds it.
absl::StatusOr<UniqueFd> OpenOwnPidfd();

bool IsPidfd(int fd);

// Whether the process of `pidfd` has exited, with all its threads. Does not block.
bool HasExited(int pidfd);

// Calls `attempt` until it gives anything but AlreadyExists, or for two seconds. A daemon that was
// killed a moment ago keeps its files until the kernel has freed its pool.
absl::Status OutwaitPredecessor(absl::FunctionRef<absl::Status()> attempt);

// For people to read.
std::string NameOfThisProcess();

// Names the calling thread for `top` and debuggers. At most 15 characters.
void NameThisThread(const char* name);

// 64 bits from the kernel's generator, never 0: an id that other clients cannot guess.
uint64_t RandomId();

}  // namespace kvdepot
