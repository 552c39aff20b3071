#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/policy/age.h"
#include "core/policy/outlook.h"
#include "core/policy/reuse_model.h"

namespace kvdepot {

// What it is worth to go on keeping a chunk: the tokens that it is expected to hit for each byte
// and tick that it takes, if it is then kept for as long as makes that the most. Immutable.
class Forecast {
 public:
  // Other `groups` count as unknown, and ages beyond `bands` are worth ever less.
  Forecast(const ReuseModel& model, std::span<const Group> groups, uint32_t bands,
           uint32_t usual_weight);

  float Worth(Kind kind, Tick ticks) const {
    const Age age(ticks);
    const Row& row = rows_[row_of_[kind.group().number()]];
    return (row[age.band] + (age.fraction * (row[age.band + 1] - row[age.band]))) *
           tokens_a_byte_[kind.weight()];
  }

 private:
  // At the start of each band.
  using Row = std::array<float, kBands + 1>;
  static Row RowOf(const ByBand& rates, uint32_t bands);

  std::vector<Row> rows_;
  std::array<uint16_t, Group::kCount> row_of_ = {};
  std::array<float, Kind::kWeights> tokens_a_byte_ = {};
};

// What one tier evicts by. Thread-safe, and its lock is taken last.
class Guide : Immovable {
 public:
  Tick now() const { return now_.load(std::memory_order_relaxed); }
  void set_now(Tick now) { now_.store(now, std::memory_order_relaxed); }

  // Null while the tier is to evict as LRU does.
  std::shared_ptr<const Forecast> forecast() const {
    const std::lock_guard lock(mutex_);
    return forecast_;
  }
  void set_forecast(std::shared_ptr<const Forecast> forecast) {
    const std::lock_guard lock(mutex_);
    forecast_.swap(forecast);
  }

 private:
  std::atomic<Tick> now_ = 0;
  mutable std::mutex mutex_;
  std::shared_ptr<const Forecast> forecast_;
};

}  // namespace kvdepot
