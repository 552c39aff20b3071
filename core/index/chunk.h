#pragma once

#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "core/keys/identity.h"
#include "core/keys/key.h"
#include "core/pool/extent.h"

namespace kvdepot {

// The cache's unit: the KV of one range of tokens. PrefixIndex owns it, in one of three states:
//
//   listed, no pins    lookups find it, and it may be evicted
//   listed, pinned     lookups find it, and it stays
//   unlisted, pinned   still being stored, or cleared while in use; deleted with its last pin
struct Chunk {
  Key key;
  ModelTag model = 0;
  // For an unfull chunk, part of its parent's key. Else 0.
  uint64_t unfull_under = 0;
  uint32_t tokens = 0;
  // One for each pool. Neither they nor the fields above change.
  absl::InlinedVector<std::shared_ptr<Extent>, 1> extents = {};

  // Guarded by the index's lock.
  uint32_t pins = 0;
  bool listed = false;
  Chunk* older = nullptr;
  Chunk* newer = nullptr;

  uint64_t pages() const {
    uint64_t pages = 0;
    for (const auto& extent : extents) pages += extent->pages();
    return pages;
  }
};

}  // namespace kvdepot
