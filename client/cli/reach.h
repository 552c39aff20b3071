#pragma once

#include <string>

#include "client/client.h"
#include "core/base/status.h"
#include "core/base/unix_socket.h"

namespace kvdepot::cli {

// Makes one call to the daemon at `socket`, or at the default if that is empty.
template <typename Result, typename... Arguments>
absl::StatusOr<Result> Reach(const std::string& socket,
                             absl::StatusOr<Result> (client::Client::*call)(const Arguments&...)
                                 const,
                             const Arguments&... arguments) {
  const std::string path = socket.empty() ? FindSocketPath() : socket;
  KVDEPOT_ASSIGN_OR_RETURN(const client::Client client,
                           client::Client::Connect({.socket = path, .log = false}));
  absl::StatusOr<Result> result = (client.*call)(arguments...);
  KVDEPOT_RETURN_IF_ERROR(WithContext(result.status(), "no daemon serves ", path));
  return result;
}

}  // namespace kvdepot::cli
