#pragma once

#include <cstdint>

#include "core/base/basics.h"

namespace kvdepot {

// What of a pool must be in place for a model to carry on after some token.
struct Need {
  enum class Kind : uint32_t {
    kPrefix,  // every token: full attention
    kWindow,  // the last `tokens`
    kState,   // one snapshot, which stands in the block of the last `tokens`
  };
  Kind kind = Kind::kPrefix;
  uint32_t tokens = 0;

  bool operator==(const Need&) const = default;

  TokenRange Before(uint32_t end) const {
    return {.begin = kind == Kind::kPrefix || end < tokens ? 0 : end - tokens, .end = end};
  }
};

}  // namespace kvdepot
