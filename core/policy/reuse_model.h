#pragma once

#include <array>
#include <cstdint>

#include "core/policy/age.h"
#include "core/policy/life_table.h"
#include "core/policy/outlook.h"

namespace kvdepot {

using ByBand = std::array<float, kBands>;

// The rate at which chunks are reused, by group and age: one curve for all, times a factor for each
// trait. Most groups see too few requests to be judged alone, and this way they learn from every
// other that shares a trait. With nothing to go by, the rate falls with age, which ranks as LRU
// does.
class ReuseModel {
 public:
  ReuseModel();

  // Moves the first `bands` towards what `table` says, which must be settled. A request's chunks
  // return together, so evidence is weighed in units of `request_chunks`.
  void Fit(const LifeTable& table, uint32_t bands, float request_chunks);

  // For each chunk and tick.
  ByBand Rates(Group group) const;

 private:
  void FitCurve(const LifeTable& table, uint32_t bands, float request_chunks);
  void FitFactors(uint32_t trait, const LifeTable& table, uint32_t bands, float request_chunks);

  ByBand curve_;
  std::array<std::array<ByBand, Group::kMostLevels>, Group::kTraits> factors_;
};

}  // namespace kvdepot
