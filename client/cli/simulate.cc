#include "client/cli/simulate.h"

#include <bit>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "absl/strings/str_format.h"
#include "client/cli/simulate_progress.h"
#include "client/cli/simulate_results.h"
#include "client/cli/simulate_trace.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/simulation/replay.h"

namespace kvdepot::cli {
namespace {

// How many capacities it picks by itself.
constexpr size_t kDoublings = 9;

absl::StatusOr<std::vector<uint64_t>> CapacitiesOf(const SimulateOptions& options,
                                                   const Trace& trace) {
  std::set<uint64_t> all;
  const auto add = [&](uint64_t tokens) {
    all.insert(RoundDown<uint64_t>(tokens, Trace::kBlockTokens));
  };
  for (const uint64_t tokens : options.capacity_tokens) add(tokens);
  for (const uint64_t bytes : options.capacity_bytes) add(bytes / options.token_bytes);
  if (all.empty()) {
    for (uint64_t blocks = std::bit_ceil(trace.distinct_blocks());
         blocks > 0 && all.size() < kDoublings; blocks /= 2) {
      add(blocks * Trace::kBlockTokens);
    }
  }
  if (options.token_bytes > 0 && *all.rbegin() > UINT64_MAX / options.token_bytes) {
    return InvalidArgument(*all.rbegin(),
                           " tokens of that model are more bytes than 64 bits can count");
  }
  return std::vector(all.begin(), all.end());
}

absl::StatusOr<Results> Simulate(const SimulateOptions& options) {
  Progress progress;
  KVDEPOT_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(options.trace, progress));
  Results results{.trace = options.trace,
                  .requests = trace.requests(),
                  .input_tokens = trace.blocks() * Trace::kBlockTokens,
                  .token_bytes = options.token_bytes,
                  .series = {{.policy = options.policy}}};
  KVDEPOT_ASSIGN_OR_RETURN(results.capacities, CapacitiesOf(options, trace));
  if (options.compare || !options.svg.empty()) {
    results.series.push_back({.policy = options.policy == "lru" ? "default" : "lru"});
    results.series.push_back({.policy = "optimum"});
  }

  const uint64_t total = results.series.size() * results.capacities.size() * trace.requests();
  uint64_t done = 0;
  for (Results::Series& series : results.series) {
    for (const uint64_t tokens : results.capacities) {
      const auto on_request = [&] {
        ++done;
        if (!progress.due()) return;
        progress.Show(absl::StrFormat("%d%% done: replaying %s at %d tokens", 100 * done / total,
                                      series.policy, tokens));
      };
      const uint64_t blocks = tokens / Trace::kBlockTokens;
      KVDEPOT_ASSIGN_OR_RETURN(const uint64_t hits,
                               series.policy == "optimum"
                                   ? ReplayOptimum(trace, blocks, on_request)
                                   : Replay(trace, blocks, series.policy == "lru", on_request));
      series.hit_tokens.push_back(hits * Trace::kBlockTokens);
    }
  }
  return results;
}

}  // namespace

absl::Status PrintSimulation(const SimulateOptions& options) {
  if (std::error_code absent; std::filesystem::equivalent(options.trace, options.svg, absent)) {
    return InvalidArgument("--svg would overwrite the trace ", Quoted(options.trace));
  }
  KVDEPOT_ASSIGN_OR_RETURN(const Results results, Simulate(options));
  std::cout << (options.json ? ToJson(results) : ToTable(results)) << "\n";
  if (options.svg.empty()) return absl::OkStatus();
  std::ofstream file(options.svg);
  file << ToSvg(results) << std::flush;
  return file ? absl::OkStatus() : SystemError("cannot write ", Quoted(options.svg));
}

}  // namespace kvdepot::cli
