#include "core/redis/connection.h"

#include <hiredis/hiredis.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <climits>

#include "core/base/status.h"

namespace kvdepot::redis {
namespace {

Reply ReplyOf(const redisReply& wire) {  // NOLINT(misc-no-recursion): hiredis bounds the depth
  switch (wire.type) {
    case REDIS_REPLY_NIL:
      return {.kind = Reply::Kind::kNil};
    case REDIS_REPLY_INTEGER:
      return {.kind = Reply::Kind::kInteger, .integer = wire.integer};
    case REDIS_REPLY_ARRAY: {
      Reply array{.kind = Reply::Kind::kArray};
      for (size_t i = 0; i < wire.elements; ++i)
        array.elements.push_back(ReplyOf(*wire.element[i]));
      return array;
    }
    default:
      return {.kind = wire.type == REDIS_REPLY_ERROR ? Reply::Kind::kError : Reply::Kind::kText,
              .text = {wire.str, wire.len}};
  }
}

std::string HeaderOf(const Spans& text) { return absl::StrCat("$", BytesIn(text), "\r\n"); }

// As many of `spans` as one system call takes.
using Vectors = absl::InlinedVector<iovec, 8>;
Vectors VectorsOf(const Spans& spans) {
  Vectors parts;
  for (size_t i = 0; i < std::min<size_t>(spans.size(), IOV_MAX); ++i) {
    parts.push_back({.iov_base = spans[i].data(), .iov_len = spans[i].size()});
  }
  return parts;
}

// How many bytes a call that has returned `result` has received.
absl::StatusOr<size_t> Received(ssize_t result) {
  if (result == 0) return absl::UnavailableError("it closed the connection");
  if (result > 0) return result;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return SystemError("cannot receive");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const Endpoint& endpoint,
                                                             const Address& login) {
  redisContext* context = redisConnectNonBlock(endpoint.host.c_str(), endpoint.port);
  if (context == nullptr) return absl::UnavailableError("out of memory");
  std::unique_ptr<Connection> connection(new Connection(context));
  if (context->err != 0) return absl::UnavailableError(context->errstr);
  if (!login.user.empty()) {
    connection->Send({"AUTH", login.user, login.password});
  } else if (!login.password.empty()) {
    connection->Send({"AUTH", login.password});
  }
  if (login.database != 0) connection->Send({"SELECT", absl::StrCat(login.database)});
  return connection;
}

Connection::~Connection() { redisFree(context_); }

void Connection::Send(Call& call) {
  call.reply = {};
  if (call.source.empty()) {
    Send(call.words);
  } else {
    std::vector<std::string> words = call.words;
    words.emplace_back();
    Send(words);
    std::string& text = outgoing_.back().text;
    text.replace(text.rfind('$'), std::string::npos, HeaderOf(call.source));
    outgoing_.back().payload = call.source;
    outgoing_.push_back({.text = "\r\n"});
  }
  waiting_.back() = &call;
}

void Connection::Send(const std::vector<std::string>& words) {
  absl::InlinedVector<const char*, 8> starts;
  absl::InlinedVector<size_t, 8> sizes;
  for (const std::string& word : words) {
    starts.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* command = nullptr;
  const auto bytes =
      redisFormatCommandArgv(&command, static_cast<int>(words.size()), starts.data(), sizes.data());
  if (outgoing_.empty()) outgoing_.emplace_back();
  outgoing_.back().text.append(command, bytes);
  redisFreeCommand(command);
  waiting_.push_back(nullptr);
}

pollfd Connection::interest() const {
  return {.fd = context_->fd,
          .events = static_cast<int16_t>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT),
          .revents = 0};
}

absl::Status Connection::Advance() {
  if (absl::Status status = Flush(); !status.ok()) {
    KVDEPOT_RETURN_IF_ERROR(ReceiveText());  // it may have said why before it hung up
    return status;
  }
  Call* call = waiting_.empty() ? nullptr : waiting_.front();
  const bool direct = call != nullptr && (!sinking_.empty() || SinkIsNext(*call));
  return direct ? ReceiveIntoSink(*call) : ReceiveText();
}

absl::Status Connection::Flush() {
  while (!outgoing_.empty()) {
    Spans all = outgoing_.front().payload;
    all.insert(all.begin(), std::as_writable_bytes(std::span(outgoing_.front().text)));
    Vectors parts = VectorsOf(SubSpans(all, sent_, UINT64_MAX));
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t bytes = sendmsg(context_->fd, &message, MSG_NOSIGNAL);
    if (bytes < 0) return errno == EAGAIN ? absl::OkStatus() : SystemError("cannot send");
    sent_ += bytes;
    if (sent_ < BytesIn(all)) break;
    outgoing_.pop_front();
    sent_ = 0;
  }
  return absl::OkStatus();
}

absl::Status Connection::ReceiveText() {
  std::array<char, 16 * kKiB> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  KVDEPOT_ASSIGN_OR_RETURN(const size_t bytes,
                           Received(recv(context_->fd, buffer.data(), buffer.size(), 0)));
  redisReaderFeed(context_->reader, buffer.data(), bytes);
  return TakeReplies();
}

// Through hiredis, each byte of KV would be copied twice more.
bool Connection::SinkIsNext(const Call& call) {
  const redisReader& reader = *context_->reader;
  if (call.sink.empty() || reader.pos < reader.len || reader.ridx >= 0) return false;
  const std::string header = HeaderOf(call.sink);
  framing_.assign(header.size(), '\0');
  recv(context_->fd, framing_.data(), framing_.size(), MSG_PEEK);
  if (framing_ != header) return false;
  const std::span framing = std::as_writable_bytes(std::span(framing_));
  sinking_ = call.sink;
  sinking_.insert(sinking_.begin(), framing);
  sinking_.push_back(framing.first(2));
  return true;
}

absl::Status Connection::ReceiveIntoSink(Call& call) {
  const Vectors parts = VectorsOf(sinking_);
  KVDEPOT_ASSIGN_OR_RETURN(const size_t bytes, Received(readv(context_->fd, parts.data(),
                                                              static_cast<int>(parts.size()))));
  sinking_ = SubSpans(sinking_, bytes, UINT64_MAX);
  if (!sinking_.empty()) return absl::OkStatus();
  call.reply.kind = Reply::Kind::kSunk;
  waiting_.pop_front();
  return absl::OkStatus();
}

absl::Status Connection::TakeReplies() {
  while (true) {
    void* taken = nullptr;
    if (redisReaderGetReply(context_->reader, &taken) != REDIS_OK) {
      return absl::UnavailableError("what answers there is not Redis or Valkey");
    }
    if (taken == nullptr) return absl::OkStatus();
    const std::unique_ptr<redisReply, decltype(&freeReplyObject)> wire(
        static_cast<redisReply*>(taken), freeReplyObject);
    if (waiting_.empty()) return absl::UnavailableError("it sent more replies than it was asked");
    Call* call = waiting_.front();
    waiting_.pop_front();
    if (call == nullptr) {
      // Only its first word, since an error can quote the command, and so the password.
      const std::string error = wire->type == REDIS_REPLY_ERROR ? ReplyOf(*wire).text : "";
      if (error.empty()) continue;
      return absl::PermissionDeniedError(absl::StrCat("it refused the user, password or database (",
                                                      error.substr(0, error.find(' ')), ")"));
    }
    if (wire->type == REDIS_REPLY_STRING && wire->len > 0 && wire->len == BytesIn(call->sink)) {
      Scatter(reinterpret_cast<const std::byte*>(wire->str), call->sink);
      call->reply.kind = Reply::Kind::kSunk;
    } else {
      call->reply = ReplyOf(*wire);
    }
  }
}

}  // namespace kvdepot::redis
