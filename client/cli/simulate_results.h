// What a simulation found, and the ways to show it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvdepot::cli {

struct Results {
  struct Series {
    // "default", "lru" or "optimum".
    std::string policy;
    // For each capacity.
    std::vector<uint64_t> hit_tokens = {};
  };

  std::string trace;
  uint64_t requests = 0;
  uint64_t input_tokens = 0;
  // 0 if no model is given.
  uint64_t token_bytes = 0;
  // In whole blocks' tokens, ascending.
  std::vector<uint64_t> capacities = {};
  // The chosen policy, and then those that it is compared with.
  std::vector<Series> series = {};

  double Ratio(uint64_t hit_tokens) const {
    return input_tokens == 0 ? 0
                             : static_cast<double>(hit_tokens) / static_cast<double>(input_tokens);
  }
};

std::string ToTable(const Results& results);
std::string ToJson(const Results& results);
// Hit ratio against capacity.
std::string ToSvg(const Results& results);

}  // namespace kvdepot::cli
