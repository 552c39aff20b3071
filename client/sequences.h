#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/names/name.h"

namespace kvdepot::client {

class Connection;

// What a name stands for.
struct Sequence {
  std::vector<uint32_t> tokens;
  std::string salt;
  std::string adapter;
  std::vector<Media> media;
  // The leading tokens that a retrieve by name gives. The rest must be computed.
  uint32_t cached_tokens = 0;
  // Whether its store is still in progress.
  bool storing = false;

  Prompt prompt() const {
    return {.tokens = tokens, .salt = salt, .adapter = adapter, .media = media};
  }
};

// The names of one identity. Their KV is stored and retrieved through Request::name.
//
// Besides InvalidArgument, the errors are NotFound for an unknown name, and ResourceExhausted where
// all the room is pinned or in use; nothing has then changed. Names live in the daemon's memory, so
// with no daemon they are NotFound, and making one is Unavailable. Thread-safe.
class Sequences {
 public:
  // These four give the name's cached tokens.
  //
  // Gives the name to `prompt`, up to its limit, in place of what it stood for. A handoff or a
  // prefix pins what the cache holds of that.
  absl::StatusOr<uint32_t> Create(const Name& name, const Prompt& prompt) const;
  // The same for a name that exists. A conversation is then no longer in use.
  absl::StatusOr<uint32_t> Update(const Name& name, const Prompt& prompt) const;
  absl::StatusOr<uint32_t> Shrink(const Name& name, uint32_t length) const;
  // `child` shares the chunks of `parent`, and may be of another kind.
  absl::StatusOr<uint32_t> Fork(const Name& parent, const Name& child) const;

  // Waits up to `timeout` for the name to appear, and for a conversation's store to end. A
  // conversation is then in use, and its KV pinned, until it is updated, stored or released, until
  // EndUse(), or until this client goes. Cancelled if Options::interrupted says so.
  absl::StatusOr<Sequence> Fetch(const Name& name, Duration timeout = {}) const;
  absl::Status EndUse(const Name& name) const;

  absl::StatusOr<bool> Contains(const Name& name) const;
  // Its chunks stay in the cache, unpinned unless another name has them.
  absl::Status Release(const Name& name) const;

 private:
  friend class Finder;

  Sequences(std::shared_ptr<Connection> connection, std::string key_space)
      : connection_(std::move(connection)), key_space_(std::move(key_space)) {}

  std::shared_ptr<Connection> connection_;
  std::string key_space_;
};

}  // namespace kvdepot::client
