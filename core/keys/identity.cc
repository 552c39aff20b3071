#include "core/keys/identity.h"

#include <cstring>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/keys/hasher.h"

namespace kvdepot {
namespace {

constexpr size_t kSerializedBytes = sizeof(Key) + sizeof(uint32_t);

absl::Status CheckShard(const char* name, Shard shard) {
  if (shard.rank < shard.count) return absl::OkStatus();
  return InvalidArgument(name, " is rank ", shard.rank, " of ", shard.count,
                         ", but ranks count from 0 and must be below the size");
}

}  // namespace

ModelTag TagOfModel(std::string_view model) { return Hasher().Text(model).Finish().high; }

absl::StatusOr<KeySpace> KeySpace::Of(const Identity& identity, std::span<const PoolLayout> pools) {
  if (identity.model.empty()) return InvalidArgument("model must not be empty");
  if (identity.model.size() + identity.revision.size() > kMaxNameBytes) {
    return InvalidArgument("model and revision are longer than ", kMaxNameBytes, " bytes");
  }
  KVDEPOT_RETURN_IF_ERROR(CheckShard("tensor_parallel", identity.tensor_parallel));
  KVDEPOT_RETURN_IF_ERROR(CheckShard("pipeline_parallel", identity.pipeline_parallel));

  Hasher hasher;
  hasher.Field("key format", 1)
      .Field("model", identity.model)
      .Field("revision", identity.revision)
      .Field("tensor rank", identity.tensor_parallel.rank)
      .Field("tensor ranks", identity.tensor_parallel.count)
      .Field("pipeline rank", identity.pipeline_parallel.rank)
      .Field("pipeline ranks", identity.pipeline_parallel.count)
      .Field("chunk size", identity.chunk_size);
  for (const PoolLayout& pool : pools) {
    hasher.Field("pool", pool.layers().size());
    for (const LayerLayout& layer : pool.layers()) hasher.Field("layer", layer.geometry);
  }
  return KeySpace{.root = hasher.Finish(), .chunk_size = identity.chunk_size};
}

std::string KeySpace::Serialize() const {
  std::string bytes(kSerializedBytes, '\0');
  std::memcpy(bytes.data(), &root, sizeof(root));
  std::memcpy(bytes.data() + sizeof(root), &chunk_size, sizeof(chunk_size));
  return bytes;
}

absl::StatusOr<KeySpace> KeySpace::Parse(std::string_view bytes) {
  KeySpace space;
  if (bytes.size() == kSerializedBytes) {
    std::memcpy(&space.root, bytes.data(), sizeof(space.root));
    std::memcpy(&space.chunk_size, bytes.data() + sizeof(space.root), sizeof(space.chunk_size));
  }
  if (space.chunk_size == 0 || space.chunk_size > kMaxChunkSize) {
    return InvalidArgument("key_space is not one that an attach returned");
  }
  return space;
}

}  // namespace kvdepot
