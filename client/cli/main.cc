// kvdepot: the command line.

#include <CLI/CLI.hpp>
#include <iostream>

#include "client/cli/bench.h"
#include "client/cli/disk_verify.h"
#include "client/cli/sequences.h"
#include "client/cli/simulate.h"
#include "client/cli/status.h"
#include "core/base/unix_socket.h"
#include "core/base/version.h"

namespace kvdepot::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

int Main(int argc, char** argv) {
  CLI::App app("Looks at kvdepotd, and measures it.", "kvdepot");
  app.set_version_flag("--version", std::string("kvdepot ") + kVersion);
  app.require_subcommand(1);
  std::string socket;
  bool json = false;
  const auto add_common = [&](CLI::App* command, const std::string& socket_help) {
    command->add_option("--socket", socket, socket_help)
        ->envname(kSocketVariable)
        ->type_name("PATH");
    command->add_flag("--json", json, "Print JSON");
  };

  CLI::App* status = app.add_subcommand("status", "Show what the daemon holds and who is attached");
  add_common(status, "The daemon's socket. Default: this user's daemon, else root's");
  status->footer("Exits with 0 once the daemon serves, and with 1 if it does not.");

  NameFilter filter;
  CLI::App* sequences = app.add_subcommand("sequences", "List named sequences, or release them");
  add_common(sequences, "The daemon's socket. Default: this user's daemon, else root's");
  sequences
      ->add_option_function<std::string>(
          "--kind", [&](const std::string& kind) { filter.kind = *ParseKind(kind); },
          "Only this kind")
      ->check(CLI::IsMember(std::vector<std::string>(Name::kKinds.begin(), Name::kKinds.end())));
  sequences->add_option("--model", filter.model, "Only this model's");
  sequences->add_option("--id", filter.id, "Only those with this id");
  CLI::App* release =
      sequences->add_subcommand("release", "Forget them, and unpin their KV")->fallthrough();
  const CLI::Option* all =
      release->add_flag("--all")->description("Needed to release with no filter");
  release->callback([&] {
    if (!filter.kind && !filter.model && !filter.id && all->empty()) {
      throw CLI::RequiredError("One of --id, --kind, --model and --all");
    }
  });
  sequences->footer("Example: kvdepot sequences release --kind handoff --id req-17");

  BenchOptions options;
  CLI::App* bench = app.add_subcommand("bench", "Time the reference workload beside its ceiling");
  add_common(bench, "Measure this daemon, evicting what it holds. Default: start a private one");
  bench->add_option("--device", options.device, "Where the KV is. auto: a GPU if there is one")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  bench->add_option("--tier", options.tier, "Which rows to measure. With --socket, only the host's")
      ->check(CLI::IsMember({"all", "host", "disk"}))
      ->capture_default_str();
  bench->add_option("--disk", options.disk, "A directory on the drive to measure")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR")
      ->capture_default_str();
  bench->add_option("--rounds", options.rounds, "Timed rounds of each test")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  bench->add_option("--layers", options.layers, "Layers of the model. Memory use follows")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  bench->footer(
      "Needs about 8 GiB of free memory, 3 GiB of disk, and fio for the disk's ceiling.\n"
      "Example: kvdepot bench --tier disk --disk /mnt/nvme");

  std::vector<std::string> stores;
  CLI::App* verify = app.add_subcommand("disk", "Work on disk tiers that no daemon has open")
                         ->require_subcommand(1)
                         ->add_subcommand("verify", "Check every checksum. Changes nothing");
  verify->add_option("DIR", stores, "As given to kvdepotd --disk")->required()->type_name("");
  verify->add_flag("--json", json, "Print JSON");
  verify->footer("Exits with 0 if all is sound, else with 1. Example: kvdepot disk verify /mnt/kv");

  SimulateOptions simulation;
  const CLI::App* simulate = AddSimulate(app, simulation);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  options.socket = socket;
  const absl::Status result = *status      ? PrintStatus(socket, json)
                              : *release   ? ReleaseSequences(socket, filter, json)
                              : *sequences ? PrintSequences(socket, filter, json)
                              : *verify    ? PrintVerify(stores, json)
                              : *simulate  ? PrintSimulation(simulation)
                                           : PrintBench(options, json);
  if (result.ok()) return 0;
  std::cerr << "kvdepot: " << result.message() << "\n";
  return kFailed;
}

}  // namespace
}  // namespace kvdepot::cli

int main(int argc, char** argv) { return kvdepot::cli::Main(argc, argv); }
