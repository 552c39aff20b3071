#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/unique_fd.h"
#include "core/keys/key_chain.h"

namespace kvdepot {

// Appends requests to a trace file, in the format of docs/eviction.md.
//
// An id is a hash of a prefix's key and a secret that dies with the process, so the file has no
// tokens and a guess at a prompt cannot be checked against it. Thread-safe.
class Recorder : Immovable {
 public:
  static absl::StatusOr<std::unique_ptr<Recorder>> Open(const std::string& path);

  // Never waits for the file. If that fails or falls far behind, recording ends with a warning:
  // a trace with gaps would mislead.
  void Add(const KeyChain& chain);

 private:
  Recorder(std::string path, UniqueFd file);
  void Serve(const std::stop_token& stop);
  absl::Status Append(std::string_view lines) const;
  void End(const absl::Status& cause);  // needs the lock

  const std::string path_;
  const UniqueFd file_;
  const Key secret_;
  const Deadline start_ = Clock::now();

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::string unwritten_;
  bool ended_ = false;
  // It writes what is left before it stops.
  std::jthread writer_;
};

}  // namespace kvdepot
