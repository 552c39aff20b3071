#pragma once

#include <cmath>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/policy/forecast.h"
#include "core/policy/miniature.h"
#include "core/policy/sampler.h"

namespace kvdepot {

// Decides whether one tier evicts by the forecast or as LRU does, by running both in miniature. A
// forecast is wrong for a while after the workload changes, and this bounds what that costs.
// Miniatures of other sizes tell what those would hit.
//
// Not thread-safe, but for its guide.
class Advisor : Immovable {
 public:
  struct Misses {
    double scale;
    // Estimated, since the start.
    int64_t tokens;
  };

  // `scales` are the other sizes to try, as multiples of `bytes`.
  Advisor(uint64_t bytes, std::span<const double> scales);

  // What the tier is to follow.
  const Guide& guide() const { return guide_; }
  uint64_t bytes() const { return bytes_; }

  void set_now(Tick now);
  void set_forecast(std::shared_ptr<const Forecast> forecast);
  // A chunk usually has `chunk_pages` in the host pool, and takes `ratio` times that in this tier.
  void FitTo(double chunk_pages, double ratio);
  // How many of those it holds.
  double chunks() const { return chunks_; }

  void Ask(std::span<const Sample> prompt);
  void Store(std::span<const Sample> prompt);

  // At the tier's size, and then at each of `scales`.
  std::vector<Misses> misses() const;

 private:
  struct Trial {
    Trial(double scale, const Guide* guide) : scale(scale), cache(guide) {}

    double scale;
    Miniature cache;
    uint64_t missed_tokens = 0;
  };

  double Sampled(double amount) const {
    return std::ldexp(amount, -static_cast<int>(sampler_.shift));
  }
  void Score(double lead);

  const uint64_t bytes_;
  Guide guide_;
  // Always has the forecast.
  Guide trial_guide_;
  Sampler sampler_;
  // Its room, in pages of the host pool and in usual chunks.
  double pages_ = 0;
  double chunks_ = 0;
  // LRU and the forecast at the tier's size, then the others.
  std::deque<Trial> trials_;
  // By whichever of the first two the tier followed.
  uint64_t missed_tokens_ = 0;
  int64_t shortfall_ = 0;

  // How far the forecast is ahead of LRU, within bounds, in sampled chunks.
  double lead_ = 0;
  bool follows_forecast_ = true;
};

}  // namespace kvdepot
