#include "client/cli/private_daemon.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "client/client.h"
#include "core/base/status.h"

namespace kvdepot::cli {

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start(uint64_t host_bytes) {
  std::string folder = "/tmp/kvdepot-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return SystemError("cannot create ", folder);
  std::unique_ptr<PrivateDaemon> daemon(new PrivateDaemon(folder));
  KVDEPOT_RETURN_IF_ERROR(daemon->Spawn(host_bytes));
  KVDEPOT_RETURN_IF_ERROR(daemon->AwaitGrown());
  return daemon;
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ > 0) {
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

absl::Status PrivateDaemon::Spawn(uint64_t host_bytes) {
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("kvdepotd");
  if (access(program.c_str(), X_OK) != 0) return SystemError("cannot run ", program);
  const std::string path = socket();
  const std::string size = std::to_string(host_bytes);
  const UniqueFd log(open((folder_ / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  pid_ = fork();
  if (pid_ < 0) return SystemError("fork");
  if (pid_ > 0) return absl::OkStatus();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(log.get(), STDERR_FILENO);
  execl(program.c_str(), "kvdepotd", "--socket", path.c_str(), "--host-size", size.c_str(),
        nullptr);
  _exit(1);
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
  std::ostringstream log;
  log << std::ifstream(folder_ / "log").rdbuf();
  return absl::UnavailableError("kvdepotd did not start:\n" + log.str());
}

}  // namespace kvdepot::cli
