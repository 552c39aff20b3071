#include "core/redis/slots.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace kvdepot::redis {
namespace {

// An empty host stands for that of the node which names it.
std::optional<Endpoint> EndpointOf(absl::string_view host, int64_t port, const Endpoint& asked) {
  if (port <= 0 || port > UINT16_MAX || host == "?") return std::nullopt;
  return Endpoint{.host = host.empty() ? asked.host : std::string(host),
                  .port = static_cast<uint16_t>(port)};
}

std::optional<Endpoint> EndpointOf(absl::string_view text, const Endpoint& asked) {
  const size_t colon = text.rfind(':');
  int64_t port = 0;
  if (colon == absl::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port)) {
    return std::nullopt;
  }
  return EndpointOf(text.substr(0, colon), port, asked);
}

}  // namespace

// CRC-16/XMODEM of the key, or of what it has between its first { and the next }.
uint32_t SlotOf(absl::string_view key) {
  if (const size_t open = key.find('{'); open != absl::string_view::npos) {
    const size_t close = key.find('}', open);
    if (close != absl::string_view::npos && close > open + 1) {
      key = key.substr(open + 1, close - open - 1);
    }
  }
  uint32_t crc = 0;
  for (const char byte : key) {
    uint32_t top = ((crc >> 8U) ^ static_cast<uint8_t>(byte)) & 0xFFU;
    top ^= top >> 4U;
    crc = (crc << 8U) ^ (top << 12U) ^ (top << 5U) ^ top;
  }
  return crc % kSlots;
}

std::vector<SlotRange> ParseSlots(const Reply& reply, const Endpoint& asked) {
  std::vector<SlotRange> ranges;
  for (const Reply& range : reply.elements) {
    if (range.elements.size() < 3 || range.elements[2].elements.size() < 2) continue;
    const int64_t first = range.elements[0].integer;
    const int64_t last = range.elements[1].integer;
    const std::vector<Reply>& node = range.elements[2].elements;
    const std::optional<Endpoint> primary = EndpointOf(node[0].text, node[1].integer, asked);
    if (!primary || first < 0 || first > last || last >= kSlots) continue;
    ranges.push_back({static_cast<uint32_t>(first), static_cast<uint32_t>(last), *primary});
  }
  return ranges;
}

std::vector<Endpoint> ParsePrimaries(const Reply& reply, const Endpoint& asked) {
  constexpr size_t kWordsBeforeSlots = 8;
  std::vector<Endpoint> primaries;
  for (const absl::string_view line : absl::StrSplit(reply.text, '\n')) {
    const std::vector<absl::string_view> words = absl::StrSplit(line, ' ');
    if (words.size() < kWordsBeforeSlots || !absl::StrContains(words[2], "master")) continue;
    const bool replaced = words.size() == kWordsBeforeSlots && absl::StrContains(words[2], "fail");
    const auto endpoint = EndpointOf(words[1].substr(0, words[1].find('@')), asked);
    if (endpoint && !replaced) primaries.push_back(*endpoint);
  }
  return primaries;
}

std::optional<Redirect> ParseRedirect(const Reply& reply, const Endpoint& asked) {
  if (reply.kind != Reply::Kind::kError) return std::nullopt;
  const std::vector<absl::string_view> words = absl::StrSplit(reply.text, ' ');
  if (words.size() != 3 || (words[0] != "MOVED" && words[0] != "ASK")) return std::nullopt;
  const std::optional<Endpoint> to = EndpointOf(words[2], asked);
  return to ? std::optional(Redirect{.to = *to, .once = words[0] == "ASK"}) : std::nullopt;
}

}  // namespace kvdepot::redis
