#include "client/layer_counter.h"

#include <algorithm>
#include <bitset>

#include "client/options.h"
#include "core/base/status.h"

namespace kvdepot::client {

void LayerCounter::Add(std::shared_ptr<Transfer> load, std::optional<uint32_t> layer) {
  const std::lock_guard lock(mutex_);
  loads_.push_back({.transfer = std::move(load), .layer = layer});
  added_.notify_all();
}

absl::StatusOr<bool> LayerCounter::Wait(uint32_t layer, std::optional<Duration> timeout) const {
  const Clock::time_point began = Clock::now();
  std::unique_lock lock(mutex_);
  const auto has = [&](const Load& load) { return load.Has(layer); };
  if (!added_.wait_for(lock, timeout.value_or(Options().transfer_timeout),
                       [&] { return std::ranges::any_of(loads_, has); })) {
    return absl::DeadlineExceededError(absl::StrCat("no load of layer ", layer, " has begun"));
  }
  std::vector<std::shared_ptr<Transfer>> needed;
  for (const Load& load : loads_) {
    if (has(load)) needed.push_back(load.transfer);
  }
  lock.unlock();
  bool all = true;
  for (const std::shared_ptr<Transfer>& transfer : needed) {
    const auto left = timeout ? std::optional(*timeout - (Clock::now() - began)) : std::nullopt;
    KVDEPOT_ASSIGN_OR_RETURN(const bool landed,
                             transfer->WaitForLayers(std::max(layer, layer + 1), left));
    all &= landed;
  }
  return all;
}

uint32_t LayerCounter::Done() const {
  const std::lock_guard lock(mutex_);
  std::bitset<kMaxLayers + 1> loaded;
  uint32_t first_missing = kAllLayers;
  for (const Load& load : loads_) {
    const uint32_t landed = load.transfer->LayersDone();
    const uint32_t end = load.layer ? *load.layer + 1 : load.transfer->layers();
    for (uint32_t layer = load.layer.value_or(0); layer < std::min<size_t>(end, kMaxLayers);
         ++layer) {
      loaded.set(layer);
    }
    if (landed < end) first_missing = std::min(first_missing, load.layer.value_or(landed));
  }
  uint32_t done = 0;
  while (done < first_missing && loaded[done]) ++done;
  return done;
}

}  // namespace kvdepot::client
