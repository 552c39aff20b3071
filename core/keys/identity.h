// What must be equal for two workers' KV bytes to be interchangeable.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/keys/key.h"
#include "core/layout/pool_layout.h"

namespace kvdepot {

// One worker's place in a parallel group. Ranks that hold the same bytes give the same shard.
struct Shard {
  uint32_t rank = 0;
  uint32_t count = 1;
};

// The part of the identity that a worker states. The rest comes from its pools and each prompt.
struct Identity {
  std::string model;
  std::string revision = {};
  Shard tensor_parallel = {};
  Shard pipeline_parallel = {};
  uint32_t chunk_size = 256;
};

// Stands for a model's name in every chunk, so that a clear can pick out one model's.
using ModelTag = uint64_t;
ModelTag TagOfModel(std::string_view model);

// All that a lookup needs to know of an identity. It is the same in every run of the daemon.
struct KeySpace {
  Key root;
  uint32_t chunk_size = 0;

  static absl::StatusOr<KeySpace> Of(const Identity& identity, std::span<const PoolLayout> pools);

  // The form that clients hold and hand back.
  std::string Serialize() const;
  static absl::StatusOr<KeySpace> Parse(std::string_view bytes);
};

}  // namespace kvdepot
