#include "core/redis/address.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"

namespace kvdepot::redis {
namespace {

constexpr uint16_t kDefaultPort = 6379;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressList> LookUp(const std::string& host, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found);
  if (error == 0) return AddressList(found, freeaddrinfo);
  return absl::UnavailableError(absl::StrCat("cannot resolve ", host, ": ", gai_strerror(error)));
}

absl::StatusOr<std::string> Unescape(absl::string_view text) {
  std::string plain;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.front() != '%') {
      plain += text.front();
      continue;
    }
    const absl::string_view digits = text.substr(1, 2);
    if (digits.size() < 2 || !std::ranges::all_of(digits, absl::ascii_isxdigit)) {
      return InvalidArgument("a % in the user or the password must be written as %25");
    }
    plain += absl::HexStringToBytes(digits);
    text.remove_prefix(2);
  }
  return plain;
}

absl::StatusOr<Endpoint> ParseEndpoint(absl::string_view text) {
  const bool bracketed = absl::ConsumePrefix(&text, "[");
  const absl::string_view host = text.substr(0, text.find(bracketed ? ']' : ':'));
  text.remove_prefix(host.size());
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || std::strchr("-._:%", c); };
  if (host.empty() || !std::ranges::all_of(host, plain) ||
      (bracketed && !absl::ConsumePrefix(&text, "]"))) {
    return InvalidArgument("a host is missing, or is not a name or an address");
  }
  uint32_t port = kDefaultPort;
  if (!text.empty() && (!absl::ConsumePrefix(&text, ":") || !absl::SimpleAtoi(text, &port) ||
                        port == 0 || port > UINT16_MAX)) {
    return InvalidArgument("a port is not a number from 1 to 65535");
  }
  return Endpoint{.host = std::string(host), .port = static_cast<uint16_t>(port)};
}

}  // namespace

std::string Endpoint::ToString() const {
  const bool bracketed = host.find(':') != std::string::npos;
  return absl::StrCat(bracketed ? "[" : "", host, bracketed ? "]:" : ":", port);
}

absl::StatusOr<std::vector<Endpoint>> Endpoint::Resolve() const {
  KVDEPOT_ASSIGN_OR_RETURN(const AddressList found, LookUp(host, 0));
  std::vector<Endpoint> endpoints;
  for (const addrinfo* one = found.get(); one != nullptr; one = one->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(one->ai_addr, one->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    endpoints.push_back({.host = text.data(), .port = port});
  }
  return endpoints;
}

bool Endpoint::numeric() const { return LookUp(host, AI_NUMERICHOST).ok(); }

absl::StatusOr<Address> Address::Parse(absl::string_view url) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(absl::StripAsciiWhitespace(url), absl::MaxSplits("://", 1));
  const std::string scheme = absl::AsciiStrToLower(parts.first);
  if (scheme == "rediss" || scheme == "valkeys") {
    return InvalidArgument("TLS is not supported: use a private network, or one that encrypts");
  }
  if (scheme != "redis" && scheme != "valkey")
    return InvalidArgument("it must start with redis://");

  Address address;
  absl::string_view rest = parts.second;
  if (const size_t at = rest.rfind('@'); at != absl::string_view::npos) {
    const std::pair<absl::string_view, absl::string_view> login =
        absl::StrSplit(rest.substr(0, at), absl::MaxSplits(':', 1));
    KVDEPOT_ASSIGN_OR_RETURN(address.user, Unescape(login.first));
    KVDEPOT_ASSIGN_OR_RETURN(address.password, Unescape(login.second));
    rest.remove_prefix(at + 1);
  }
  const std::pair<absl::string_view, absl::string_view> place =
      absl::StrSplit(rest, absl::MaxSplits('/', 1));
  if (!place.second.empty() && !absl::SimpleAtoi(place.second, &address.database)) {
    return InvalidArgument("only the number of a database may follow the host");
  }
  for (const absl::string_view seed : absl::StrSplit(place.first, ',')) {
    KVDEPOT_ASSIGN_OR_RETURN(address.seeds.emplace_back(),
                             ParseEndpoint(absl::StripAsciiWhitespace(seed)));
  }
  return address;
}

std::string Address::ToString() const {
  const auto append = [](std::string* out, const Endpoint& seed) { *out += seed.ToString(); };
  return absl::StrCat("redis://", absl::StrJoin(seeds, ",", append),
                      database != 0 ? absl::StrCat("/", database) : "");
}

void HideLogin(char* text) {
  char* const scheme_end = std::strstr(text, "://");
  char* const at = std::strrchr(text, '@');
  if (scheme_end != nullptr && at != nullptr && at > scheme_end) std::fill(scheme_end + 3, at, '*');
}

}  // namespace kvdepot::redis
