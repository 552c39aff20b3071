// The answers on a Sequences stream and on an Events stream.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "core/names/sequences.h"
#include "kvdepot/v1/depot.pb.h"

namespace kvdepot::server {

// `abandoned` is as in Patience.
v1::SequenceResponse Answer(const v1::SequenceRequest& request, Sequences& sequences,
                            Sequences::User& user, std::function<bool()> abandoned);

absl::StatusOr<v1::EventsResponse> Answer(const v1::EventsRequest& request,
                                          const PrefixIndex& index, ChunkEvents::Listener& listener,
                                          std::function<bool()> abandoned);

}  // namespace kvdepot::server
