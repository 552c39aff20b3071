#include "client/sequences.h"

#include <algorithm>
#include <thread>

#include "client/connection.h"
#include "client/wire.h"
#include "core/base/process.h"
#include "core/base/status.h"

namespace kvdepot::client {
namespace {

using Request = v1::SequenceRequest;
using Answer = absl::StatusOr<v1::SequenceResponse>;

// How often a wait looks for an interruption, or for a daemon.
constexpr auto kWaitInterval = std::chrono::milliseconds(100);

absl::StatusOr<Request> About(const Connection& connection, const std::string& key_space,
                              const Name& name) {
  KVDEPOT_RETURN_IF_ERROR(connection.CheckUsable());
  Request request;
  request.add_key_space(key_space);
  request.set_owner(NameOfThisProcess());
  KVDEPOT_RETURN_IF_ERROR(ToWire(name, *request.mutable_name()));
  return request;
}

Answer Ask(Connection& connection, const Request& request) {
  const absl::StatusOr<std::shared_ptr<Link>> link = connection.GetLink();
  Answer answer = link.ok() ? (*link)->Sequences(request) : link.status();
  if (answer.ok()) return ToStatusOr(*std::move(answer));
  // A daemon that is only stalled still has its names.
  if (request.has_create() || absl::IsDeadlineExceeded(answer.status())) {
    return absl::UnavailableError(answer.status().message());
  }
  return absl::NotFoundError(absl::StrCat("there are no names: ", answer.status().message()));
}

absl::StatusOr<uint32_t> CachedTokens(const Answer& answer) {
  KVDEPOT_RETURN_IF_ERROR(answer.status());
  return answer->cached_tokens();
}

absl::StatusOr<uint32_t> Put(Connection& connection, Request request, const Prompt& prompt,
                             bool must_exist) {
  KVDEPOT_RETURN_IF_ERROR(prompt.Check());
  ToWire(prompt, must_exist ? *request.mutable_update() : *request.mutable_create());
  return CachedTokens(Ask(connection, request));
}

bool IsReady(const Answer& answer, const Name& name) {
  return answer.ok() && (name.pinned() || !answer->storing());
}

// On a stream of its own, so that other calls go on meanwhile.
absl::Status AwaitReady(Connection& connection, Request request, const Name& name,
                        Deadline deadline) {
  request.mutable_fetch()->set_peek(true);
  std::shared_ptr<Link> link;
  std::unique_ptr<Link::SequenceStream> stream;
  for (Duration left; (left = deadline - Clock::now()) > Duration::zero();) {
    const auto wait = std::min(std::chrono::ceil<std::chrono::milliseconds>(left), kWaitInterval);
    if (!link || link->broken()) {
      stream = nullptr;
      link = connection.GetLink().value_or(nullptr);
      if (link) stream = link->OpenSequences();
    }
    request.mutable_fetch()->set_wait_ms(static_cast<uint32_t>(wait.count()));
    const Answer answer = stream ? stream->Call(request, wait) : absl::UnavailableError("");
    if (!answer.ok()) {
      std::this_thread::sleep_for(wait);
    } else if (IsReady(ToStatusOr(*answer), name)) {
      break;
    }
    KVDEPOT_RETURN_IF_ERROR(connection.CheckUsable());
    const auto& interrupted = connection.options().interrupted;
    if (interrupted && interrupted()) return absl::CancelledError("interrupted");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint32_t> Sequences::Create(const Name& name, const Prompt& prompt) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  return Put(*connection_, std::move(request), prompt, /*must_exist=*/false);
}

absl::StatusOr<uint32_t> Sequences::Update(const Name& name, const Prompt& prompt) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  return Put(*connection_, std::move(request), prompt, /*must_exist=*/true);
}

absl::StatusOr<uint32_t> Sequences::Shrink(const Name& name, uint32_t length) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  request.set_shrink(length);
  return CachedTokens(Ask(*connection_, request));
}

absl::StatusOr<uint32_t> Sequences::Fork(const Name& parent, const Name& child) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, child));
  KVDEPOT_RETURN_IF_ERROR(ToWire(parent, *request.mutable_fork()));
  return CachedTokens(Ask(*connection_, request));
}

absl::StatusOr<Sequence> Sequences::Fetch(const Name& name, Duration timeout) const {
  const Deadline deadline = Clock::now() + timeout;
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  request.mutable_fetch();
  Answer answer = Ask(*connection_, request);
  while (!IsReady(answer, name) && !absl::IsResourceExhausted(answer.status()) &&
         Clock::now() < deadline) {
    KVDEPOT_RETURN_IF_ERROR(AwaitReady(*connection_, request, name, deadline));
    answer = Ask(*connection_, request);
  }
  KVDEPOT_RETURN_IF_ERROR(answer.status());
  const v1::Prompt& prompt = answer->prompt();
  Sequence sequence{.tokens = {prompt.tokens().begin(), prompt.tokens().end()},
                    .salt = prompt.salt(),
                    .adapter = prompt.adapter(),
                    .media = {},
                    .cached_tokens = answer->cached_tokens(),
                    .storing = answer->storing()};
  for (const v1::Media& item : prompt.media())
    sequence.media.push_back({item.position(), item.hash()});
  return sequence;
}

absl::Status Sequences::EndUse(const Name& name) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  request.mutable_end_use();
  return Ask(*connection_, request).status();
}

absl::StatusOr<bool> Sequences::Contains(const Name& name) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  request.mutable_contains();
  const Answer answer = Ask(*connection_, request);
  if (absl::IsNotFound(answer.status())) return false;
  KVDEPOT_RETURN_IF_ERROR(answer.status());
  return answer->count() > 0;
}

absl::Status Sequences::Release(const Name& name) const {
  KVDEPOT_ASSIGN_OR_RETURN(Request request, About(*connection_, key_space_, name));
  request.mutable_release();
  return Ask(*connection_, request).status();
}

}  // namespace kvdepot::client
