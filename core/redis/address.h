#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace kvdepot::redis {

struct Endpoint {
  std::string host;
  uint16_t port = 0;

  bool operator==(const Endpoint&) const = default;
  std::string ToString() const;

  // With numeric hosts, which connecting never has to wait for. May take as long as DNS does.
  absl::StatusOr<std::vector<Endpoint>> Resolve() const;
  bool numeric() const;
};

// Where a server or a cluster is, and how to log in. No error from here has any of the URL in it,
// since a mistyped one could have its password anywhere.
struct Address {
  // The server, or any nodes of the cluster.
  std::vector<Endpoint> seeds;
  std::string user = {};
  std::string password = {};
  uint32_t database = 0;

  // redis://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE], or valkey://.
  static absl::StatusOr<Address> Parse(absl::string_view url);

  // Without the user or the password.
  std::string ToString() const;
};

// Overwrites what could be a URL's user and password in `text`, and keeps its length.
void HideLogin(char* text);

}  // namespace kvdepot::redis
