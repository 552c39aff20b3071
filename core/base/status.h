// Early returns for absl::Status, and errors built from parts.
#pragma once

#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define KVDEPOT_RETURN_IF_ERROR(expression)                                 \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define KVDEPOT_JOIN_INNER(a, b) a##b
#define KVDEPOT_JOIN(a, b) KVDEPOT_JOIN_INNER(a, b)
#define KVDEPOT_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                      \
  if (!result.ok()) return std::move(result).status();             \
  target = *std::move(result)
#define KVDEPOT_ASSIGN_OR_RETURN(target, expression) \
  KVDEPOT_ASSIGN_OR_RETURN_INNER(KVDEPOT_JOIN(result_, __LINE__), target, expression)

namespace kvdepot {

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status FailedPrecondition(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// The error of the system call that has just failed, after `parts`, which say what was tried.
template <typename... Parts>
absl::Status SystemError(const Parts&... parts) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat(parts...));
}

// `status` with `parts` put before its message.
template <typename... Parts>
absl::Status WithContext(const absl::Status& status, const Parts&... parts) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(parts..., ": ", status.message())};
}

}  // namespace kvdepot
