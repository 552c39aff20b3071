#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "core/keys/identity.h"

namespace kvdepot {

// Numbers the clears, so that a store or a write can tell at its end whether one has overtaken it.
//
// Not thread-safe.
class ClearLog {
 public:
  uint64_t count() const { return count_; }

  // Of one model, or of all.
  void Add(std::optional<ModelTag> model) {
    if (model) {
      last_of_model_[*model] = ++count_;
    } else {
      last_of_all_ = ++count_;
      last_of_model_.clear();
    }
  }

  bool ClearedSince(uint64_t count, ModelTag model) const {
    const auto last = last_of_model_.find(model);
    return (last != last_of_model_.end() ? last->second : last_of_all_) > count;
  }

 private:
  uint64_t count_ = 0;
  uint64_t last_of_all_ = 0;
  absl::flat_hash_map<ModelTag, uint64_t> last_of_model_;
};

}  // namespace kvdepot
