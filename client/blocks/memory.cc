#include "client/blocks/memory.h"

#include <algorithm>
#include <cstring>

#include "client/shared_buffer.h"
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
                                            std::vector<PoolLayout> layouts,
                                            std::shared_ptr<void> owner) {
  if (pools.empty() || layouts.size() != pools.size()) {
    return InvalidArgument("there are ", layouts.size(), " layouts for ", pools.size(), " pools");
  }
  BlockMemory memory;
  memory.pools_ = std::move(layouts);
  memory.owners_.push_back(std::move(owner));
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
    for (const std::vector<Tensor>& layer : pools[i].layers) {
      for (const Tensor& tensor : layer) KVDEPOT_RETURN_IF_ERROR(memory.NoteAllocationOf(tensor));
    }
  }
  return memory;
}

absl::Status BlockMemory::NoteAllocationOf(const Tensor& tensor) {
  uint64_t base = 0;
  if (tensor.on_gpu) {
    KVDEPOT_ASSIGN_OR_RETURN(const cuda::Export allocation,
                             cuda::ExportAllocation(reinterpret_cast<uintptr_t>(tensor.data)));
    base = allocation.base;
    if (!gpu_) {
      KVDEPOT_ASSIGN_OR_RETURN(gpu_, cuda::Writer::Create(allocation.device_uuid));
    }
  } else {
    std::shared_ptr<SharedBuffer> buffer = SharedBuffer::Find(tensor.data);
    if (!buffer) return InvalidArgument("pools has a CPU tensor that is not in a SharedBuffer");
    base = reinterpret_cast<uintptr_t>(buffer->data());
    owners_.push_back(std::move(buffer));
  }
  if (std::ranges::count(bases_, base) == 0) bases_.push_back(base);
  return absl::OkStatus();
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
