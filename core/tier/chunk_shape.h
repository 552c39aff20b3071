#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "core/base/basics.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// Direct I/O moves whole blocks of this size, to and from addresses that are multiples of it.
inline constexpr uint64_t kIoBlockBytes = 4 * kKiB;

// How a chunk's bytes divide into *slices*, one for each layer of each pool. It is kept with a
// chunk in a lower tier, so that a lookup, which knows no layout, can start to read it.
class ChunkShape {
 public:
  // Neighbouring layers of one pool whose slices have one size.
  struct Group {
    uint32_t pool = 0;
    uint32_t layers = 0;
    uint64_t slice_bytes = 0;

    bool operator==(const Group&) const = default;
  };

  static ChunkShape Of(std::span<const PoolLayout> pools, uint32_t tokens);
  // Nothing unless `groups` are in order and within the limits of an attach.
  static std::optional<ChunkShape> FromGroups(std::span<const Group> groups);

  bool operator==(const ChunkShape&) const = default;

  std::span<const Group> groups() const { return groups_; }
  uint32_t pools() const { return groups_.back().pool + 1; }
  uint32_t Layers(uint32_t pool) const { return SlicesBefore(pool + 1) - SlicesBefore(pool); }

  // The slices of the pools before `pool`, which may be pools().
  uint32_t SlicesBefore(uint32_t pool) const;

  // Where `layer` starts in the extent of `pool`. Past the last layer, where the extent ends.
  uint64_t Offset(uint32_t pool, uint32_t layer) const;
  uint64_t SliceBytes(uint32_t pool, uint32_t layer) const {
    return Offset(pool, layer + 1) - Offset(pool, layer);
  }
  uint64_t ExtentBytes(uint32_t pool) const { return Offset(pool, UINT32_MAX); }
  uint64_t Bytes() const;

  // The most memory that one slice takes when it keeps its place within an I/O block.
  uint64_t StagingBytes() const;

 private:
  absl::InlinedVector<Group, 1> groups_;
};

// Some layers of one pool.
struct LayerRange {
  uint32_t pool = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
};

}  // namespace kvdepot
