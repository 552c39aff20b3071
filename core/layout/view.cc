#include "core/layout/view.h"

#include <algorithm>
#include <array>

#include "absl/numeric/int128.h"
#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot {

const char* Spelling(AxisName name) {
  constexpr std::array kSpellings = {"kv", "block", "token", "head", "dim"};
  return kSpellings[static_cast<size_t>(name) - 1];
}

Axis View::Find(AxisName name) const {
  const auto found = std::ranges::find(axes, name, &Axis::name);
  return found == axes.end() ? Axis{.name = name, .size = 0, .stride = 0} : *found;
}

std::vector<Axis> View::InMemoryOrder() const {
  std::vector<Axis> ordered = axes;
  std::erase_if(ordered, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(ordered, std::greater(), &Axis::stride);
  return ordered;
}

absl::Status View::Check(std::span<const uint64_t> allocation_bytes) const {
  if (allocation >= allocation_bytes.size()) {
    return InvalidArgument("allocation is ", allocation, ", but there are only ",
                           allocation_bytes.size());
  }
  if (dtype.empty() || dtype.size() > kMaxDtypeBytes || element_bytes == 0) {
    return InvalidArgument("dtype needs a name of 1 to ", kMaxDtypeBytes,
                           " bytes, and element_bytes above 0");
  }
  if (axes.size() > kMaxAxes) return InvalidArgument("layout has more than ", kMaxAxes, " axes");
  for (const Axis& axis : axes) {
    if (axis.size == 0) return InvalidArgument("the ", Spelling(axis.name), " axis is empty");
    if (axis.name != AxisName::kDim && std::ranges::count(axes, axis.name, &Axis::name) > 1) {
      return InvalidArgument("layout names the ", Spelling(axis.name), " axis twice");
    }
  }
  if (Find(AxisName::kBlock).size == 0 && Find(AxisName::kToken).size == 0) {
    return InvalidArgument("layout needs a block axis or a token axis");
  }

  // Working outwards, each stride must clear all that lies inside it. That rules out slots that
  // share bytes, and keeps every product of sizes below the size of the allocation.
  const uint64_t available = allocation_bytes[allocation];
  absl::uint128 span = element_bytes;
  const std::vector<Axis> ordered = InMemoryOrder();
  for (auto axis = ordered.rbegin(); axis != ordered.rend() && span <= available; ++axis) {
    if (axis->stride < span) {
      return InvalidArgument("the ", Spelling(axis->name), " axis has a stride of ", axis->stride,
                             " bytes, so its entries overlap");
    }
    span += absl::uint128(axis->size - 1) * axis->stride;
  }
  if (span > available || offset > available - span) {
    return InvalidArgument("the view at offset ", offset,
                           " runs past the end of its allocation of ", available, " bytes");
  }
  return absl::OkStatus();
}

absl::Status CheckAllocationCount(size_t allocations) {
  if (allocations <= kMaxAllocations) return absl::OkStatus();
  return InvalidArgument("kv lies in more than ", kMaxAllocations, " allocations");
}

}  // namespace kvdepot
