#include "core/index/longest_hit.h"

#include <algorithm>

namespace kvdepot {
namespace {

// Goes back through the chunks once. Each gap moves the end back to where that gap begins.
uint32_t LongestWindow(const KeySpace& space, uint32_t family, uint32_t end,
                       const Holdings& holdings) {
  const uint32_t size = space.chunk_size;
  const Need need = space.families[family].need;
  for (uint32_t chunk = DivideRoundingUp(end, size); chunk * size > need.Before(end).begin;) {
    const uint32_t reach = holdings.reach(family, --chunk);
    if (reach < std::min(end, (chunk + 1) * size)) end = RoundDown(reach, space.cell_size);
  }
  return end;
}

uint32_t LongestState(const KeySpace& space, uint32_t family, uint32_t end,
                      const Holdings& holdings) {
  while (end > 0 && !holdings.has_snapshot(family, end)) end -= space.cell_size;
  return end;
}

}  // namespace

uint32_t LongestHit(const KeySpace& space, uint32_t most, const Holdings& holdings) {
  uint32_t end = RoundDown(most, space.cell_size);
  const auto families = static_cast<uint32_t>(space.families.size());
  // Until all in a row have agreed to one length.
  for (uint32_t family = 0, agreed = 0; agreed < families; family = (family + 1) % families) {
    const Need::Kind kind = space.families[family].need.kind;
    const uint32_t before = end;
    if (kind == Need::Kind::kWindow) end = LongestWindow(space, family, end, holdings);
    if (kind == Need::Kind::kState) end = LongestState(space, family, end, holdings);
    agreed = end == before ? agreed + 1 : 1;
  }
  return end;
}

}  // namespace kvdepot
