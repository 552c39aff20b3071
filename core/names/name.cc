#include "core/names/name.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace kvdepot {

absl::Status Name::Check() const {
  if (id.empty() || id.size() > kMaxIdBytes) {
    return InvalidArgument("the name's id has ", id.size(), " bytes, but must have 1 to ",
                           kMaxIdBytes);
  }
  if (ttl < Duration::zero() || ttl > std::chrono::milliseconds(UINT32_MAX)) {
    return InvalidArgument("the name's ttl may be 49 days at most");
  }
  return absl::OkStatus();
}

absl::StatusOr<Name::Kind> ParseKind(const std::string& text) {
  const auto* found = std::ranges::find(Name::kKinds, text);
  if (found != Name::kKinds.end()) return static_cast<Name::Kind>(found - Name::kKinds.begin());
  return InvalidArgument("kind is ", Quoted(text), ", but must be handoff, prefix or conversation");
}

std::string Name::ToString() const { return absl::StrCat(Spelling(kind), " ", Quoted(id)); }

}  // namespace kvdepot
