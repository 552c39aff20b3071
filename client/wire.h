// What the kinds of call share in building their requests.
#pragma once

#include <cstring>
#include <span>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/keys/prompt.h"
#include "core/names/name.h"
#include "kvdepot/v1/depot.pb.h"

namespace kvdepot::client {

template <typename T>
void ToWire(std::span<const T> values, google::protobuf::RepeatedField<T>& wire) {
  if (values.empty()) return;
  wire.Reserve(static_cast<int>(values.size()));
  std::memcpy(wire.AddNAlreadyReserved(static_cast<int>(values.size())), values.data(),
              values.size_bytes());
}

inline void ToWire(const Prompt& prompt, v1::Prompt& wire) {
  ToWire(prompt.tokens, *wire.mutable_tokens());
  if (!prompt.salt.empty()) wire.set_salt(std::string(prompt.salt));
  if (!prompt.adapter.empty()) wire.set_adapter(std::string(prompt.adapter));
  if (prompt.limit < prompt.tokens.size()) wire.set_limit(prompt.limit);
  for (const Media& media : prompt.media) {
    v1::Media& item = *wire.add_media();
    item.set_position(media.position);
    item.set_hash(media.hash);
  }
}

inline v1::Name::Kind ToWire(Name::Kind kind) {
  return static_cast<v1::Name::Kind>(v1::Name::HANDOFF + static_cast<int>(kind));
}

inline absl::Status ToWire(const Name& name, v1::Name& wire) {
  wire.set_kind(ToWire(name.kind));
  wire.set_id(name.id);
  wire.set_ttl_ms(
      static_cast<uint32_t>(std::chrono::ceil<std::chrono::milliseconds>(name.ttl).count()));
  return name.Check();
}

inline absl::StatusOr<v1::SequenceResponse> ToStatusOr(v1::SequenceResponse response) {
  if (response.code() == 0) return response;
  return absl::Status(static_cast<absl::StatusCode>(response.code()), response.error());
}

// gRPC would end the whole stream over a message that is too large.
inline absl::Status CheckSize(const google::protobuf::Message& request, const char* argument) {
  const size_t bytes = request.ByteSizeLong();
  if (bytes <= kMaxMessageBytes) return absl::OkStatus();
  return InvalidArgument(argument, " would take ", bytes, " bytes, but a request may have ",
                         kMaxMessageBytes);
}

}  // namespace kvdepot::client
