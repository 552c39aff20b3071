#include "client/cli/simulate_results.h"

#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/str_format.h"
#include "core/base/text.h"

namespace kvdepot::cli {

std::string ToTable(const Results& results) {
  const Results::Series& chosen = results.series.front();
  const auto others = std::span(results.series).subspan(1);
  const auto size = [&](const std::string& text) {
    return results.token_bytes > 0 ? absl::StrFormat("  %11s", text) : "";
  };
  const auto percent = [&](uint64_t hits) {
    return absl::StrFormat("  %8.1f%%", 100 * results.Ratio(hits));
  };

  std::string table = absl::StrFormat("%s: %d requests, policy %s\n", Quoted(results.trace),
                                      results.requests, chosen.policy);
  absl::StrAppendFormat(&table, "%15s%s  %13s  %13s  %9s", "capacity_tokens", size("size"),
                        "hit_tokens", "input_tokens", "hit_ratio");
  for (const Results::Series& other : others) absl::StrAppendFormat(&table, "  %9s", other.policy);
  for (size_t i = 0; i < results.capacities.size(); ++i) {
    const uint64_t tokens = results.capacities[i];
    absl::StrAppendFormat(&table, "\n%15d%s  %13d  %13d%s", tokens,
                          size(FormatBytes(tokens * results.token_bytes)), chosen.hit_tokens[i],
                          results.input_tokens, percent(chosen.hit_tokens[i]));
    for (const Results::Series& other : others) table += percent(other.hit_tokens[i]);
  }
  return table;
}

std::string ToJson(const Results& results) {
  const Results::Series& chosen = results.series.front();
  nlohmann::ordered_json rows;
  for (size_t i = 0; i < results.capacities.size(); ++i) {
    nlohmann::ordered_json& row = rows.emplace_back();
    row["capacity_tokens"] = results.capacities[i];
    if (results.token_bytes > 0)
      row["capacity_bytes"] = results.capacities[i] * results.token_bytes;
    row["hit_tokens"] = chosen.hit_tokens[i];
    row["hit_ratio"] = results.Ratio(chosen.hit_tokens[i]);
    for (const Results::Series& other : std::span(results.series).subspan(1)) {
      row[other.policy + "_hit_tokens"] = other.hit_tokens[i];
    }
  }
  nlohmann::ordered_json json = {{"policy", chosen.policy},
                                 {"requests", results.requests},
                                 {"input_tokens", results.input_tokens}};
  if (rows.size() == 1) json.update(rows.front());
  json["results"] = std::move(rows);
  return json.dump(2);
}

}  // namespace kvdepot::cli
