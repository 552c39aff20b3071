#include "client/layer_counter.h"

#include <algorithm>

#include "core/base/status.h"

namespace kvdepot::client {

void LayerCounter::Add(std::shared_ptr<Transfer> load, std::optional<uint32_t> layer) {
  const std::lock_guard lock(mutex_);
  loads_.push_back({.transfer = std::move(load), .layer = layer});
}

absl::StatusOr<bool> LayerCounter::Wait(uint32_t layer, std::optional<Duration> timeout) const {
  std::vector<std::shared_ptr<Transfer>> needed;
  std::unique_lock lock(mutex_);
  for (const Load& load : loads_) {
    if (load.layer.value_or(layer) == layer) needed.push_back(load.transfer);
  }
  lock.unlock();
  const Clock::time_point began = Clock::now();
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
  uint32_t reach = 0;
  uint32_t first_missing = kAllLayers;
  for (const Load& load : loads_) {
    const uint32_t landed = load.transfer->LayersDone();
    const uint32_t end = load.layer ? *load.layer + 1 : load.transfer->layers();
    reach = std::max(reach, end);
    if (landed < end) first_missing = std::min(first_missing, load.layer.value_or(landed));
  }
  return std::min(reach, first_missing);
}

}  // namespace kvdepot::client
