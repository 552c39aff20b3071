#pragma once

#include <span>
#include <vector>

#include "core/index/prefix_index.h"
#include "core/index/sightings.h"
#include "core/tier/tiers.h"

namespace kvdepot {

// Asks the shared tier for what would make each prompt's local hit longer, all in one round trip.
// Gives one for each chain, or none at all if there is nothing to ask or nobody to. A retrieve is
// also given what leases have been promised.
std::vector<Sightings> Seek(PrefixIndex& index, Tiers& tiers, const KeySpace& space,
                            std::span<const KeyChain> chains, bool for_retrieve);

}  // namespace kvdepot
