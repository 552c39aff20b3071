#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/transfer.h"
#include "core/base/basics.h"

namespace kvdepot::client {

// The loads that one forward pass needs, as one count of layers. It keeps them alive. Thread-safe.
class LayerCounter : Immovable {
 public:
  // `load` is a retrieve of one layer, or of all.
  void Add(std::shared_ptr<Transfer> load, std::optional<uint32_t> layer = std::nullopt);

  // Waits until there is a load of `layer`, and then until each that there is has it in place.
  // False if one has failed. The errors are those of Transfer's waits.
  absl::StatusOr<bool> Wait(uint32_t layer, std::optional<Duration> timeout = std::nullopt) const;

  // The leading layers that have loads, all of which have them in place. Does not wait.
  uint32_t Done() const;

 private:
  struct Load {
    std::shared_ptr<Transfer> transfer;
    std::optional<uint32_t> layer;

    bool Has(uint32_t number) const { return layer.value_or(number) == number; }
  };

  mutable std::mutex mutex_;
  mutable std::condition_variable added_;
  std::vector<Load> loads_;
};

}  // namespace kvdepot::client
