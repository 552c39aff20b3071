#include "core/base/process.h"

#include <poll.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/syscall.h>

#include <thread>

#include "core/base/basics.h"
#include "core/base/status.h"

namespace kvdepot {

absl::StatusOr<UniqueFd> OpenOwnPidfd() {
  UniqueFd fd(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!fd.valid()) return SystemError("pidfd_open (kvdepot needs Linux 5.14 or later)");
  return fd;
}

bool IsPidfd(int fd) {
  // Signal 0 is never delivered. Only a descriptor of another kind gives EBADF.
  return syscall(SYS_pidfd_send_signal, fd, 0, nullptr, 0) == 0 || errno != EBADF;
}

bool HasExited(int pidfd) {
  pollfd entry{.fd = pidfd, .events = POLLIN, .revents = 0};
  return poll(&entry, 1, 0) > 0;
}

absl::Status OutwaitPredecessor(absl::FunctionRef<absl::Status()> attempt) {
  const Deadline deadline = Clock::now() + std::chrono::seconds(2);
  absl::Status status = attempt();
  for (; absl::IsAlreadyExists(status) && Clock::now() < deadline; status = attempt()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return status;
}

std::string NameOfThisProcess() { return absl::StrCat("pid ", getpid()); }

void NameThisThread(const char* name) { pthread_setname_np(pthread_self(), name); }

uint64_t RandomId() {
  uint64_t id = 0;
  while (getrandom(&id, sizeof(id), 0) != sizeof(id) || id == 0) {
  }
  return id;
}

}  // namespace kvdepot
