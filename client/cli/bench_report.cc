#include "client/cli/bench_report.h"

#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"

namespace kvdepot::cli {

void PrintBenchHeading() {
  absl::PrintF("%-5s %-9s %-10s %-7s %11s %11s %7s\n", "tier", "test", "slots", "unfull", "kvdepot",
               "ceiling", "ratio");
}

void PrintBenchRow(const BenchRow& row) {
  const auto number = [&](const char* name) { return row.at(name).get<double>(); };
  absl::PrintF("%-5s %-9s %-10s %-7s ", row.value("tier", ""), row.value("test", ""),
               row.value("slots", ""), row.at("save_unfull_chunk").get<bool>() ? "kept" : "left");
  if (row.contains("us_per_request")) {
    absl::PrintF("%6.1f us   %6.1f us   %6.2fx  %.1f us each in a batch", number("us_per_request"),
                 number("empty_round_trip_us"), number("of_empty_round_trip"),
                 number("batched_us_per_request"));
  } else if (row.contains("of_ceiling")) {
    absl::PrintF("%6.1f GB/s %6.1f GB/s %6.0f%%", number("gb_per_s"), number("ceiling_gb_per_s"),
                 100 * number("of_ceiling"));
  } else {
    absl::PrintF("%6.1f GB/s %19s", number("gb_per_s"), "needs fio");
  }
  if (row.contains("first_layer_of_whole")) {
    absl::PrintF("  first layer at 1/%.0f", 1 / number("first_layer_of_whole"));
  }
  if (row.contains("write_behind_gb_per_s")) {
    absl::PrintF("  write-behind alone %.1f GB/s", number("write_behind_gb_per_s"));
  }
  if (row.contains("write_behind_of_ceiling")) {
    absl::PrintF(", %.0f%%", 100 * number("write_behind_of_ceiling"));
  }
  if (row.contains("during_writes")) absl::PrintF("  during write-behind, beside without");
  absl::PrintF("\n");
  std::fflush(stdout);
}

}  // namespace kvdepot::cli
