#pragma once

#include <poll.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/spans.h"
#include "core/redis/address.h"

struct redisContext;

namespace kvdepot::redis {

struct Reply {
  enum class Kind : uint8_t { kNone, kNil, kText, kInteger, kArray, kError, kSunk };
  // kNone until there is one.
  Kind kind = Kind::kNone;
  std::string text = {};
  int64_t integer = 0;
  std::vector<Reply> elements = {};
};

// One command, and what came of it.
struct Call {
  // The second is the key, if there is one.
  std::vector<std::string> words;
  // One more word, which is sent from where it is.
  Spans source = {};
  // Text of just this size goes here, and the reply is then kSunk.
  Spans sink = {};
  Reply reply = {};
};

// A pipeline to one server, on which nothing ever blocks. Not thread-safe.
class Connection : Immovable {
 public:
  // Begins to connect, and to log in. `endpoint` must be numeric.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const Endpoint& endpoint,
                                                          const Address& login);
  ~Connection();

  // `call` must last until the connection is idle or destroyed.
  void Send(Call& call);
  // The connection fails if the server refuses it.
  void Send(const std::vector<std::string>& words);

  bool idle() const { return waiting_.empty() && outgoing_.empty(); }
  pollfd interest() const;

  // Sends and receives some of what it can. After an error it is of no more use.
  absl::Status Advance();

 private:
  explicit Connection(redisContext* context) : context_(context) {}

  absl::Status Flush();
  absl::Status ReceiveText();
  absl::Status ReceiveIntoSink(Call& call);
  bool SinkIsNext(const Call& call);
  absl::Status TakeReplies();

  redisContext* const context_;
  // What is yet to be sent, in order. hiredis's own buffer would take two copies of all KV.
  struct Outgoing {
    std::string text = {};
    Spans payload = {};
  };
  std::deque<Outgoing> outgoing_;
  uint64_t sent_ = 0;          // of the first
  std::deque<Call*> waiting_;  // null where only a refusal matters
  // While text goes straight to the first call's sink: the rest of that, and its framing.
  Spans sinking_;
  std::string framing_;
};

}  // namespace kvdepot::redis
