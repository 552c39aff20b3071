#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/layout/page_copy.h"
#include "core/layout/slots.h"
#include "core/names/name.h"

namespace kvdepot {

// What a worker asks to have copied.
struct TransferSpec {
  Direction direction;
  Prompt prompt;
  // One for each pool, or one for all.
  std::vector<Slots> slots;
  // Leading tokens whose slots are neither read nor written.
  uint32_t skip_tokens = 0;
  // A lease that the transfer takes over, or 0.
  uint64_t lease = 0;
  // It must have been checked.
  std::optional<Name> name = {};
  // If set, it stands in for all but the direction.
  std::optional<PageCopy> pages = {};
};

}  // namespace kvdepot
