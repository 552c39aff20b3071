#include "client/cli/bench.h"

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "client/cli/bench_memory.h"
#include "client/cli/private_daemon.h"
#include "client/cli/workload.h"
#include "core/base/status.h"

namespace kvdepot::cli {
namespace {

using Json = nlohmann::ordered_json;

// Runs the tests, and hands each row to `report` as it is measured.
class Bench {
 public:
  Bench(const BenchOptions& options, BenchMemory& memory, std::function<void(const Json&)> report)
      : options_(options), memory_(memory), report_(std::move(report)) {}

  absl::Status Run() {
    KVDEPOT_RETURN_IF_ERROR(OnDaemon(Workload::kCopyCacheBytes, &Bench::RunCopies));
    return OnDaemon(Workload::kLookupCacheBytes, &Bench::RunLookups);
  }

 private:
  absl::Status OnDaemon(uint64_t bytes_per_layer,
                        absl::Status (Bench::*tests)(const client::Client&, bool)) {
    std::unique_ptr<PrivateDaemon> daemon;
    if (options_.socket.empty()) {
      KVDEPOT_ASSIGN_OR_RETURN(daemon, PrivateDaemon::Start(bytes_per_layer * options_.layers));
    }
    KVDEPOT_ASSIGN_OR_RETURN(
        const client::Client client,
        client::Client::Connect(
            {.socket = daemon ? daemon->socket() : options_.socket, .log = false}));
    KVDEPOT_RETURN_IF_ERROR(client.Status().status());
    const absl::Cleanup tidy = [&] { client.Clear(Workload::kModel).IgnoreError(); };
    for (const bool save_unfull_chunk : {true, false}) {
      KVDEPOT_RETURN_IF_ERROR((this->*tests)(client, save_unfull_chunk));
    }
    return absl::OkStatus();
  }

  absl::Status RunCopies(const client::Client& client, bool save_unfull_chunk) {
    for (const bool paged : {true, false}) {
      KVDEPOT_ASSIGN_OR_RETURN(Workload workload, Workload::Attach(client, memory_, options_.layers,
                                                                   save_unfull_chunk, paged));
      KVDEPOT_RETURN_IF_ERROR(workload.Verify());
      for (const Direction direction : {Direction::kStore, Direction::kRetrieve}) {
        KVDEPOT_ASSIGN_OR_RETURN(const auto times, workload.TimeCopies(direction, options_.rounds));
        const double gigabytes = static_cast<double>(times.bytes) / 1e9;
        Json row = {{"test", direction == Direction::kStore ? "store" : "retrieve"},
                    {"tier", "host"},
                    {"slots", paged ? "paged" : "scattered"},
                    {"save_unfull_chunk", save_unfull_chunk},
                    {"bytes", times.bytes},
                    {"gb_per_s", gigabytes / times.seconds},
                    {"ceiling_gb_per_s", gigabytes / times.ceiling_seconds},
                    {"of_ceiling", times.ceiling_seconds / times.seconds}};
        if (direction == Direction::kRetrieve) {
          row["first_layer_of_whole"] = times.first_layer_seconds / times.seconds;
        }
        report_(row);
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunLookups(const client::Client& client, bool save_unfull_chunk) {
    KVDEPOT_ASSIGN_OR_RETURN(
        Workload workload,
        Workload::Attach(client, memory_, options_.layers, save_unfull_chunk, /*paged=*/true));
    KVDEPOT_ASSIGN_OR_RETURN(const auto times, workload.TimeLookups(options_.rounds));
    report_({{"test", "lookup"},
             {"tier", "host"},
             {"save_unfull_chunk", save_unfull_chunk},
             {"us_per_request", times.seconds * 1e6},
             {"batched_us_per_request", times.batched_seconds * 1e6},
             {"empty_round_trip_us", times.empty_seconds * 1e6},
             {"of_empty_round_trip", times.seconds / times.empty_seconds}});
    return absl::OkStatus();
  }

  const BenchOptions& options_;
  BenchMemory& memory_;
  const std::function<void(const Json&)> report_;
};

void PrintRow(const Json& row) {
  const auto number = [&](const char* name) { return row.at(name).get<double>(); };
  absl::PrintF("%-9s %-10s %-7s ", row.at("test").get<std::string>(), row.value("slots", ""),
               row.at("save_unfull_chunk").get<bool>() ? "kept" : "left");
  if (row.contains("gb_per_s")) {
    absl::PrintF("%6.1f GB/s %6.1f GB/s %6.0f%%", number("gb_per_s"), number("ceiling_gb_per_s"),
                 100 * number("of_ceiling"));
  } else {
    absl::PrintF("%6.1f us   %6.1f us   %6.2fx  %.1f us each in a batch", number("us_per_request"),
                 number("empty_round_trip_us"), number("of_empty_round_trip"),
                 number("batched_us_per_request"));
  }
  if (row.contains("first_layer_of_whole")) {
    absl::PrintF("  first layer at 1/%.0f", 1 / number("first_layer_of_whole"));
  }
  absl::PrintF("\n");
  std::fflush(stdout);
}

}  // namespace

absl::Status PrintBench(const BenchOptions& options, bool json) {
  const uint64_t copy_bytes =
      Workload::kTokenBytes * options.layers * Workload::kPromptTokens * Workload::kCopyRequests;
  KVDEPOT_ASSIGN_OR_RETURN(
      const auto memory,
      BenchMemory::Allocate(options.device, Workload::kMemoryBytes * options.layers, copy_bytes));
  if (!json) {
    absl::PrintF("Reference workload through C++ on %s: %d layers, host tier, median of %d\n\n",
                 memory->device_name(), options.layers, options.rounds);
    absl::PrintF("%-9s %-10s %-7s %11s %11s %7s\n", "test", "slots", "unfull", "kvdepot", "ceiling",
                 "ratio");
    return Bench(options, *memory, PrintRow).Run();
  }
  Json rows = Json::array();
  KVDEPOT_RETURN_IF_ERROR(
      Bench(options, *memory, [&](const Json& row) { rows.push_back(row); }).Run());
  const Json report = {{"device", memory->device_name()},
                       {"layers", options.layers},
                       {"rounds", options.rounds},
                       {"rows", rows}};
  absl::PrintF("%s\n", report.dump(2));
  return absl::OkStatus();
}

}  // namespace kvdepot::cli
