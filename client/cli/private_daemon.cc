#include "client/cli/private_daemon.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "client/cli/child.h"
#include "client/client.h"
#include "core/base/status.h"

namespace kvdepot::cli {

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start(
    uint64_t host_bytes, std::vector<std::string> options) {
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("kvdepotd");
  if (access(program.c_str(), X_OK) != 0) return SystemError("cannot run ", program);
  std::unique_ptr<PrivateDaemon> daemon(new PrivateDaemon());
  KVDEPOT_ASSIGN_OR_RETURN(daemon->folder_, ScratchFolder::In("/tmp"));
  options.insert(options.begin(),
                 {program, "--socket", daemon->socket(), "--host-size", absl::StrCat(host_bytes)});
  KVDEPOT_ASSIGN_OR_RETURN(daemon->pid_, StartChild(std::move(options), daemon->folder_->path()));
  KVDEPOT_RETURN_IF_ERROR(daemon->AwaitGrown());
  return daemon;
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ <= 0) return;
  kill(pid_, SIGTERM);
  waitpid(pid_, nullptr, 0);
}

absl::Status PrivateDaemon::AwaitGrown() {
  KVDEPOT_ASSIGN_OR_RETURN(const client::Client client,
                           client::Client::Connect({.socket = socket(), .log = false}));
  for (const Deadline deadline = Clock::now() + std::chrono::minutes(5); Clock::now() < deadline;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const absl::StatusOr<v1::StatusResponse> status = client.Status();
    if (status.ok() && status->host_pool().faulted_bytes() == status->host_pool().size_bytes()) {
      return absl::OkStatus();
    }
    if (waitpid(pid_, nullptr, WNOHANG) == pid_) {
      pid_ = -1;
      break;
    }
  }
  return absl::UnavailableError("kvdepotd did not start:\n" + ReadLog(folder_->path()));
}

}  // namespace kvdepot::cli
