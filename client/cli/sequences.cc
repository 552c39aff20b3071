#include "client/cli/sequences.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/reach.h"
#include "core/base/text.h"

namespace kvdepot::cli {
namespace {

using Row = std::array<std::string, 9>;

std::string FormatTime(uint64_t ms) {
  const uint64_t seconds = ms / 1000;
  if (seconds < 120) return absl::StrCat(seconds, " s");
  return seconds < 7200 ? absl::StrCat(seconds / 60, " min") : absl::StrCat(seconds / 3600, " h");
}

const char* StateOf(const v1::SequenceStatus& row) {
  if (row.storing()) return "storing";
  if (row.in_use()) return "in use";
  return row.kind() == v1::Name::CONVERSATION ? "evictable" : "pinned";
}

void PrintTable(const v1::SequenceResponse& listing) {
  std::vector<Row> rows = {
      {"KIND", "ID", "MODEL", "OWNER", "TOKENS", "PINNED", "STATE", "AGE", "EXPIRES IN"}};
  for (const v1::SequenceStatus& row : listing.sequences()) {
    rows.push_back({absl::AsciiStrToLower(v1::Name::Kind_Name(row.kind())), Quoted(row.id()),
                    Quoted(row.model()), Quoted(row.owner()), absl::StrCat(row.tokens()),
                    FormatBytes(row.pinned_bytes()), StateOf(row), FormatTime(row.age_ms()),
                    FormatTime(row.expires_in_ms())});
  }
  constexpr size_t kWidest = 48;  // so that one long id does not widen every line
  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(row[i].size(), kWidest));
    }
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) absl::PrintF("%-*s  ", widths[i], row[i]);
    absl::PrintF("%s\n", row.back());
  }
}

}  // namespace

absl::Status PrintSequences(const std::string& socket, const NameFilter& filter, bool json) {
  KVDEPOT_ASSIGN_OR_RETURN(const v1::SequenceResponse listing,
                           Reach(socket, &client::Client::ListSequences, filter));
  if (json) {
    absl::PrintF("%s\n", client::ToJson(listing));
  } else {
    PrintTable(listing);
  }
  if (const uint64_t more = listing.count() - listing.sequences_size(); more > 0) {
    absl::FPrintF(stderr, "kvdepot: %d more are not shown: pick some by --kind or --model\n", more);
  }
  return absl::OkStatus();
}

absl::Status ReleaseSequences(const std::string& socket, const NameFilter& filter, bool json) {
  KVDEPOT_ASSIGN_OR_RETURN(const uint64_t count,
                           Reach(socket, &client::Client::ReleaseSequences, filter));
  if (json) {
    absl::PrintF("{\"released\": %d}\n", count);
  } else {
    absl::PrintF("released %d\n", count);
  }
  if (count > 0 || !filter.id) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("no name there has the id ", Quoted(*filter.id)));
}

}  // namespace kvdepot::cli
