#include "core/policy/advisor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/pool/host_pool.h"

namespace kvdepot {
namespace {

// A miniature of the tier's size holds about so many chunks.
constexpr double kSampledChunks = 384;

// The forecast leads only if it hits so many times what LRU does. Where neither is better, its
// errors would cost a little.
constexpr double kHandicap = 1.02;

// The lead that LRU needs to take over, as a part of what the tier holds. No more of a lead than
// all that it holds is remembered, so that the past is soon outweighed.
constexpr double kDecisiveLead = 1.0 / 16;

}  // namespace

Advisor::Advisor(uint64_t bytes, std::span<const double> scales) : bytes_(bytes) {
  trials_.emplace_back(1, nullptr);
  trials_.emplace_back(1, &trial_guide_);
  for (const double scale : scales) trials_.emplace_back(scale, &trial_guide_);
}

void Advisor::set_now(Tick now) {
  guide_.set_now(now);
  trial_guide_.set_now(now);
}

void Advisor::set_forecast(std::shared_ptr<const Forecast> forecast) {
  if (follows_forecast_) guide_.set_forecast(forecast);
  trial_guide_.set_forecast(std::move(forecast));
}

void Advisor::FitTo(double chunk_pages, double ratio) {
  pages_ = static_cast<double>(bytes_) / HostPool::kPageBytes / ratio;
  chunks_ = pages_ / chunk_pages;
  const double shift = std::log2(std::max(chunks_ / kSampledChunks, 1.0));
  // A change of rate costs the miniatures half of what they hold, so it must not waver.
  if (std::abs(shift - sampler_.shift) > 0.75) {
    sampler_.shift = static_cast<uint32_t>(std::lround(shift));
    for (Trial& trial : trials_) {
      trial.cache.Forget([&](uint64_t key) { return !sampler_.Takes(key); });
    }
  }
}

void Advisor::Ask(std::span<const Sample> prompt) {
  shortfall_ += sampler_.Shortfall(prompt);
  const auto samples = sampler_.From(prompt);
  if (samples.empty()) return;
  absl::InlinedVector<uint64_t, 8> missed;
  for (Trial& trial : trials_) {
    trial.missed_tokens += missed.emplace_back(trial.cache.Ask(samples)) << sampler_.shift;
  }
  missed_tokens_ += missed[follows_forecast_ ? 1 : 0] << sampler_.shift;
  double asked = 0;
  for (const Sample& sample : samples) asked += sample.tokens;
  const double lru_hits = asked - static_cast<double>(missed[0]);
  const double forecast_hits = asked - static_cast<double>(missed[1]);
  Score((forecast_hits - (kHandicap * lru_hits)) / prompt.front().tokens);
}

void Advisor::Score(double lead) {
  lead_ = std::clamp(lead_ + lead, -Sampled(chunks_), Sampled(chunks_));
  const bool follows = lead_ >= (follows_forecast_ ? -kDecisiveLead * Sampled(chunks_) : 0);
  if (std::exchange(follows_forecast_, follows) == follows) return;
  guide_.set_forecast(follows ? trial_guide_.forecast() : nullptr);
}

void Advisor::Store(std::span<const Sample> prompt) {
  const auto samples = sampler_.From(prompt);
  if (samples.empty()) return;
  for (Trial& trial : trials_)
    trial.cache.Store(samples, std::llround(Sampled(pages_) * trial.scale));
}

std::vector<Advisor::Misses> Advisor::misses() const {
  const auto corrected = [&](uint64_t tokens) { return static_cast<int64_t>(tokens) + shortfall_; };
  std::vector<Misses> all = {{.scale = 1, .tokens = corrected(missed_tokens_)}};
  for (auto trial = trials_.begin() + 2; trial != trials_.end(); ++trial) {
    all.push_back({.scale = trial->scale, .tokens = corrected(trial->missed_tokens)});
  }
  return all;
}

}  // namespace kvdepot
