#include "client/cli/fio.h"

#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "client/cli/child.h"
#include "core/base/status.h"

namespace kvdepot::cli {

absl::StatusOr<double> TimeFio(const std::filesystem::path& folder, Direction direction,
                               uint64_t bytes, bool direct_io) {
  constexpr uint64_t kThreads = 16;
  const char* mode = direction == Direction::kStore ? "write" : "read";
  const uint64_t share = RoundUp(bytes / kThreads, kMiB);
  // Its buffers get huge pages, as the host pool's do. That can double its rate.
  KVDEPOT_ASSIGN_OR_RETURN(
      const pid_t pid,
      StartChild({"env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", "fio", "--iomem_align=2M",
                  "--name=ceiling", "--filename=fio.data", "--thread", "--ioengine=psync",
                  "--bs=1M", "--end_fsync=1", "--group_reporting", "--output-format=json",
                  "--output=fio.json", absl::StrCat("--direct=", direct_io ? 1 : 0),
                  absl::StrCat("--rw=", mode), absl::StrCat("--numjobs=", kThreads),
                  absl::StrCat("--size=", share), absl::StrCat("--offset_increment=", share)},
                 folder));
  int exit = 0;
  waitpid(pid, &exit, 0);
  if (WIFEXITED(exit) && WEXITSTATUS(exit) == kCannotRun) return absl::NotFoundError("no fio");
  const auto report = nlohmann::json::parse(std::ifstream(folder / "fio.json"), nullptr,
                                            /*allow_exceptions=*/false);
  if (exit != 0 || !report.is_object())
    return absl::UnknownError("fio failed:\n" + ReadLog(folder));
  return static_cast<double>(bytes) / report.at("jobs").at(0).at(mode).at("bw_bytes").get<double>();
}

}  // namespace kvdepot::cli
