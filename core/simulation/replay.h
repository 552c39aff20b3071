// The blocks that a trace hits in a cache of some capacity. Requests run one after another: each
// hits its longest held prefix, and is then stored.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/simulation/trace.h"

namespace kvdepot {

// Called after each request.
using OnRequest = absl::FunctionRef<void()>;

// Through the daemon's own index and policy, with a block as a chunk.
absl::StatusOr<uint64_t> Replay(const Trace& trace, uint64_t capacity_blocks, bool lru,
                                OnRequest on_request);

// By Belady's rule: what is wanted again last goes first. No policy can do better.
uint64_t ReplayOptimum(const Trace& trace, uint64_t capacity_blocks, OnRequest on_request);

}  // namespace kvdepot
