#include "core/policy/reuse_model.h"

namespace kvdepot {
namespace {

// How many requests' worth of evidence it takes to move half way: the curve from its course, and a
// factor from 1.
constexpr float kCurveDoubt = 0.25;
constexpr float kFactorDoubt = 2;

// What a band's evidence counts for in the next one's factor.
constexpr float kSpread = 0.5;

// The rate at age 0 with nothing to go by. The first few requests outweigh it.
constexpr float kFirstRate = 0.1;

// Reuses in each band, as seen and as the model would have it without the part that is being
// fitted.
struct Evidence {
  void Add(const LifeTable::Row& row, const ByBand& rates, const ByBand& part, uint32_t bands) {
    for (uint32_t band = 0; band < bands; ++band) {
      seen[band] += row[band].reused;
      expected[band] += static_cast<float>(row[band].waited) * rates[band] / part[band];
    }
  }

  ByBand seen = {};
  ByBand expected = {};
};

ByBand Spread(const ByBand& values, uint32_t bands) {
  ByBand spread = values;
  float younger = 0;
  float older = 0;
  for (uint32_t up = 0, down = bands - 1; up < bands; ++up, --down) {
    spread[up] += younger;
    younger = (younger + values[up]) * kSpread;
    spread[down] += older;
    older = (older + values[down]) * kSpread;
  }
  return spread;
}

}  // namespace

ReuseModel::ReuseModel() {
  for (auto& levels : factors_) {
    for (ByBand& factor : levels) factor.fill(1);
  }
  FitCurve(LifeTable(), 0, 1);
}

// One round of proportional fitting. The table changes slowly, so the next call is the next round.
void ReuseModel::Fit(const LifeTable& table, uint32_t bands, float request_chunks) {
  FitCurve(table, bands, request_chunks);
  for (uint32_t trait = 0; trait < Group::kTraits; ++trait) {
    FitFactors(trait, table, bands, request_chunks);
  }
}

ByBand ReuseModel::Rates(Group group) const {
  ByBand rates = curve_;
  for (uint32_t trait = 0; trait < Group::kTraits && group.known(); ++trait) {
    const ByBand& factor = factors_[trait][group.level(trait)];
    for (uint32_t band = 0; band < kBands; ++band) rates[band] *= factor[band];
  }
  return rates;
}

void ReuseModel::FitCurve(const LifeTable& table, uint32_t bands, float request_chunks) {
  Evidence evidence;
  for (const Group group : table.groups())
    evidence.Add(table.row(group), Rates(group), curve_, bands);
  const float doubt = kCurveDoubt * request_chunks;
  // Its course is to fall in inverse proportion to age.
  float course = kFirstRate;
  for (uint32_t band = 0; band < kBands; ++band) {
    curve_[band] = (evidence.seen[band] + doubt) / (evidence.expected[band] + (doubt / course));
    course = curve_[band] * static_cast<float>(BandStart(band) + 1) /
             static_cast<float>(BandStart(band + 1) + 1);
  }
}

void ReuseModel::FitFactors(uint32_t trait, const LifeTable& table, uint32_t bands,
                            float request_chunks) {
  std::array<Evidence, Group::kMostLevels> evidence;
  for (const Group group : table.groups()) {
    const uint32_t level = group.level(trait);
    evidence[level].Add(table.row(group), Rates(group), factors_[trait][level], bands);
  }
  const float doubt = kFactorDoubt * request_chunks;
  for (uint32_t level = 0; level < Group::kLevels[trait]; ++level) {
    const ByBand seen = Spread(evidence[level].seen, bands);
    const ByBand expected = Spread(evidence[level].expected, bands);
    for (uint32_t band = 0; band < bands; ++band) {
      factors_[trait][level][band] = (seen[band] + doubt) / (expected[band] + doubt);
    }
  }
}

}  // namespace kvdepot
