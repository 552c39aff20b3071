// What the Redis Cluster specification leaves to a client: the slot of a key, who serves which
// slots, and redirects.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "core/redis/address.h"
#include "core/redis/connection.h"

namespace kvdepot::redis {

inline constexpr uint32_t kSlots = 16384;

uint32_t SlotOf(absl::string_view key);

struct SlotRange {
  uint32_t first = 0;
  uint32_t last = kSlots - 1;
  Endpoint primary;
};

// From the answer of `asked` to CLUSTER SLOTS. Leaves out what makes no sense.
std::vector<SlotRange> ParseSlots(const Reply& reply, const Endpoint& asked);

// From the answer of `asked` to CLUSTER NODES: the primaries that may have keys. One that is taking
// over its first slot has no range yet.
std::vector<Endpoint> ParsePrimaries(const Reply& reply, const Endpoint& asked);

struct Redirect {
  Endpoint to;
  // ASK and not MOVED: it holds for this command alone, which must follow an ASKING.
  bool once = false;
};

std::optional<Redirect> ParseRedirect(const Reply& reply, const Endpoint& asked);

}  // namespace kvdepot::redis
