#include "client/blocks/memory.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "client/offer.h"
#include "core/base/status.h"

namespace kvdepot::client {
namespace {

// Appends `next`, or makes the last write longer if `next` carries on from it.
void Append(const cuda::Write& next, std::vector<cuda::Write>& writes) {
  if (!writes.empty()) {
    cuda::Write& last = writes.back();
    if (next.to == last.to + last.bytes &&
        next.from == (last.from == 0 ? 0 : last.from + last.bytes)) {
      last.bytes += next.bytes;
      return;
    }
  }
  writes.push_back(next);
}

// Appends the writes that fill one block of `plane`. The gaps in it may be another tensor's.
void AppendBlock(const Plane& plane, uint32_t cells, uint64_t to, uint64_t from,
                 std::vector<cuda::Write>& writes) {
  const uint32_t cells_at_once = plane.rows_adjoin() ? cells : 1;
  for (uint64_t lane = 0; lane < plane.lanes.size(); ++lane) {
    for (uint32_t cell = 0; cell < cells; cell += cells_at_once) {
      for (uint64_t part = 0; part < plane.parts.size(); ++part) {
        const uint64_t offset = plane.lanes[lane] + (cell * plane.cell_stride) + plane.parts[part];
        Append({.to = to + offset,
                .from = from == 0 ? 0 : from + offset,
                .bytes = cells_at_once * plane.part_bytes},
               writes);
      }
    }
  }
}

}  // namespace

absl::StatusOr<BlockMemory> BlockMemory::Of(std::span<const Pool> pools,
                                            std::shared_ptr<void> owner) {
  // Only the offer's layouts are used, so any identity will do whose chunks are whole blocks.
  Identity identity{.model = "blocks", .chunk_size = 1};
  for (const Pool& pool : pools) {
    identity.chunk_size = std::lcm(identity.chunk_size, std::max(pool.block_size, 1U));
  }
  KVDEPOT_ASSIGN_OR_RETURN(Offer offer, Offer::Of(identity, pools));
  BlockMemory memory;
  memory.pools_ = std::move(offer.pools);
  memory.bases_ = std::move(offer.bases);
  memory.owners_.assign(offer.buffers.begin(), offer.buffers.end());
  memory.owners_.push_back(std::move(owner));
  if (const std::string& uuid = offer.attach.device_uuid(); !uuid.empty()) {
    KVDEPOT_ASSIGN_OR_RETURN(memory.gpu_, cuda::Writer::Create(uuid));
  }
  for (size_t i = 0; i < pools.size(); ++i) {
    const PoolLayout& layout = memory.pools_[i];
    if (layout.block_size() != memory.block_size()) {
      return InvalidArgument("pools[", i, "] has blocks of ", layout.block_size(),
                             " tokens, but pools[0] has blocks of ", memory.block_size());
    }
    if (layout.need().kind != Need::Kind::kPrefix) {
      return InvalidArgument("pools[", i, "] has a window or is recurrent, but a block manager ",
                             "keeps every token");
    }
  }
  return memory;
}

bool BlockMemory::IsThatOf(const Offer& offer) const {
  const auto same_plane = [](const Plane& a, const Plane& b) {
    return a.allocation == b.allocation && a.offset == b.offset && a.block_stride == b.block_stride;
  };
  const auto same_layer = [&](const LayerLayout& a, const LayerLayout& b) {
    return a.cell_bytes == b.cell_bytes && std::ranges::equal(a.planes, b.planes, same_plane);
  };
  return bases_ == offer.bases &&
         std::ranges::equal(pools_, offer.pools, [&](const PoolLayout& a, const PoolLayout& b) {
           return a.block_size() == b.block_size() &&
                  std::ranges::equal(a.layers(), b.layers(), same_layer);
         });
}

uint32_t BlockMemory::blocks() const {
  return std::ranges::min_element(pools_, {}, &PoolLayout::blocks)->blocks();
}

BlockMemory::Addresses BlockMemory::AddressesOf(uint32_t pool, uint32_t layer,
                                                uint32_t half) const {
  const std::vector<Plane>& planes = pools_[pool].layers()[layer].planes;
  return AddressesOf(planes[half < planes.size() ? half : 0]);
}

BlockMemory::Addresses BlockMemory::AddressesOf(const Plane& plane) const {
  return {.first = bases_[plane.allocation] + plane.offset, .stride = plane.block_stride};
}

absl::Status BlockMemory::Apply(std::span<const Fill> fills, cuda::StreamHandle stream) const {
  if (fills.empty()) return absl::OkStatus();
  std::vector<cuda::Write> writes;
  for (const PoolLayout& pool : pools_) {
    for (const LayerLayout& layer : pool.layers()) {
      // A plane at a time, since the driver refuses a write that runs into another allocation.
      for (const Plane& plane : layer.planes) {
        const Addresses addresses = AddressesOf(plane);
        writes.clear();
        for (const Fill& fill : fills) {
          AppendBlock(plane, pool.block_cells(), addresses[fill.to],
                      fill.from ? addresses[*fill.from] : 0, writes);
        }
        KVDEPOT_RETURN_IF_ERROR(Run(writes, stream));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status BlockMemory::Run(std::span<const cuda::Write> writes,
                              cuda::StreamHandle stream) const {
  if (gpu_) {
    // Under one code, so that a GPU that is out of memory is not taken for a lack of blocks.
    const absl::Status status = gpu_->Enqueue(writes, stream);
    return status.ok() ? status : absl::InternalError(status.message());
  }
  for (const auto [to, from, bytes] : writes) {
    if (from == 0) {
      std::memset(reinterpret_cast<void*>(to), 0, bytes);
    } else {
      std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace kvdepot::client
