#include "core/base/text.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"

namespace kvdepot {

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  auto value = static_cast<double>(bytes);
  for (; value >= 1024; value /= 1024) ++unit;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 2, value, kUnits[unit]);
}

absl::StatusOr<uint64_t> ParseBytes(absl::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::string_view number = absl::StripSuffix(lower, "b");
  const bool binary = absl::ConsumeSuffix(&number, "i");
  const size_t power = number.empty() ? 0 : std::string_view("kmgt").find(number.back()) + 1;
  number.remove_suffix(power > 0 ? 1 : 0);
  double bytes = 0;
  if (absl::SimpleAtod(number, &bytes) && (power > 0 || !binary)) {
    bytes *= std::pow(binary ? 1024 : 1000, power);
    if (bytes >= 0 && bytes < 0x1p63) return static_cast<uint64_t>(bytes);
  }
  return InvalidArgument(Quoted(text), " is not a size such as 512MiB or 1.5GiB");
}

std::string Quoted(absl::string_view text) {
  return absl::StrCat("\"", absl::CHexEscape(text), "\"");
}

}  // namespace kvdepot
