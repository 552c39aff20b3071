// The most that a client may ask for. docs/protocol.md lists the same numbers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/basics.h"

namespace kvdepot {

inline constexpr uint32_t kMaxPromptTokens = 1U << 23;
inline constexpr uint32_t kMaxChunkSize = 1U << 16;
inline constexpr size_t kMaxMessageBytes = 128 * kMiB;
inline constexpr size_t kMaxNameBytes = 4 * kKiB;
inline constexpr size_t kMaxMediaBytes = 4 * kMiB;

inline constexpr size_t kMaxPools = 16;
// Of all the shards of a group together.
inline constexpr size_t kMaxFamilies = 1024;
// Places in a chunk at which a hit with a recurrent state can end. Each is hashed from its start.
inline constexpr uint32_t kMaxSnapshotsPerChunk = 32;
inline constexpr size_t kMaxLayers = 1024;
inline constexpr size_t kMaxViewsPerLayer = 8;
inline constexpr size_t kMaxAxes = 8;
inline constexpr size_t kMaxKvSize = 4;
inline constexpr size_t kMaxDtypeBytes = 64;
inline constexpr size_t kMaxAllocations = 4096;
// Separate stretches of memory that one token has in one layer.
inline constexpr size_t kMaxStripsPerLayer = 8192;
inline constexpr uint64_t kMaxCellBytesPerLayer = kGiB;

inline constexpr uint32_t kMaxHostPages = 1U << 24;
inline constexpr size_t kMaxIdBytes = kKiB;
// Keys that one request for events may ask about.
inline constexpr size_t kMaxProbes = 1U << 16;

// Transfers that one attachment may have in flight.
inline constexpr uint32_t kMaxTransfers = 1024;

}  // namespace kvdepot
