#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/redis/topology.h"

namespace kvdepot::redis {

// A node that takes longer over a small call counts as down.
inline constexpr auto kCallTime = std::chrono::seconds(2);

enum class Purpose : uint8_t { kLookup, kRead, kWrite };

// Takes each call to the node that serves its key, or all to `only`, and follows redirects. Those
// with keys of one slot keep their order, unless the slot is being moved.
//
// Returns by the deadline, with the first error if any call has no reply or an error for one. A
// node whose breaker is open costs no time.
absl::Status Route(Topology& topology, std::span<Call> calls, Purpose purpose, Deadline deadline,
                   const std::shared_ptr<Node>& only = nullptr);

}  // namespace kvdepot::redis
