#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "core/policy/outlook.h"

namespace kvdepot {

// What the policy makes of one call's prompt.
struct Advice {
  uint32_t chunk_size = 1;
  // For each chunk, whatever its shard and family. Empty if there is nothing to say.
  absl::InlinedVector<Kind, 32> kinds = {};
  // For the chunks of so many leading tokens, a store need not evict better ones. They were all in
  // an earlier request, so a prompt that is new always gets room.
  uint32_t optional_tokens = 0;
  // The call is the first of its request.
  bool begins_request = false;

  // Of the chunk that has `token`. `kinds` must not be empty.
  Outlook OutlookAt(uint32_t token) const {
    const uint32_t chunk = token / chunk_size;
    return {.kind = kinds[std::min<size_t>(chunk, kinds.size() - 1)],
            .place = static_cast<uint16_t>(std::min<uint32_t>(chunk, UINT16_MAX))};
  }
};

}  // namespace kvdepot
