#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/policy/age.h"

namespace kvdepot {

// Notices that the workload has changed: the latest requests find their chunks at quite other ages
// than those that the life table was filled by.
//
// Not thread-safe.
class Drift {
 public:
  void CountRequest() { ++fresh_requests_; }
  void CountNew(uint32_t chunks) { fresh_.back() += chunks; }
  void CountReuse(uint32_t band, uint32_t chunks) { fresh_[band / kBandsPerDoubling] += chunks; }

  // Takes in what has been counted since the last call. Returns what the past is now to be
  // multiplied by: `kept`, or far less if it no longer fits.
  double Settle(double kept) {
    const double latest_kept = std::exp2(-fresh_requests_ / kLatestRequests);
    double latest_sum = 0;
    double past_sum = 0;
    for (size_t i = 0; i < fresh_.size(); ++i) {
      latest_sum += latest_[i] = (latest_[i] * latest_kept) + fresh_[i];
      past_sum += past_[i] += fresh_[i];
    }
    double moved = 0;
    for (size_t i = 0; i < fresh_.size() && latest_sum > 0; ++i) {
      moved += std::abs((latest_[i] / latest_sum) - (past_[i] / past_sum)) / 2;
    }
    if (moved > kMostMoved) kept *= latest_kept * latest_kept;
    for (double& chunks : past_) chunks *= kept;
    fresh_ = {};
    fresh_requests_ = 0;
    return kept;
  }

 private:
  // The half-life of what counts as the latest.
  static constexpr double kLatestRequests = 128;
  // The part of the chunks that may be at other ages by chance, or from day to day.
  static constexpr double kMostMoved = 1.0 / 3;

  // Chunks by each doubling of age, and then those that were new.
  using Shares = std::array<double, (kBands / kBandsPerDoubling) + 1>;
  Shares fresh_ = {};
  Shares latest_ = {};
  Shares past_ = {};
  double fresh_requests_ = 0;
};

}  // namespace kvdepot
