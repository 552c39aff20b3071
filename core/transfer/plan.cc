#include "core/transfer/plan.h"

#include <algorithm>
#include <cstring>

namespace kvdepot {
namespace {

// Bounds the smallest batch, whatever the sizes of blocks and chunks.
constexpr uint32_t kSegmentTokens = 256;

// A piece takes about as long as this many more bytes. Counting it keeps batches of tiny pieces
// short, in time and in memory.
constexpr uint64_t kPieceCost = 128;

// Makes the pieces of one plane. Joins copies that are adjacent on both sides, and cuts them where
// an extent's pages part.
class PieceWriter {
 public:
  explicit PieceWriter(std::vector<Piece>& pieces) : pieces_(pieces) {}

  void Add(uint64_t device, const Extent& extent, uint64_t offset, uint64_t bytes) {
    while (bytes > 0) {
      const std::span<std::byte> host = extent.From(offset);
      const uint64_t now = std::min(bytes, host.size());
      if (device == device_end_ && host.data() == host_end_) {
        pieces_.back().bytes += now;
      } else {
        Piece& piece = pieces_.emplace_back();
        piece.device = device;
        piece.host = host.data();
        piece.bytes = now;
      }
      device_end_ = device += now;
      // The next page may be in another slab.
      host_end_ = now < host.size() ? host.data() + now : nullptr;
      offset += now;
      bytes -= now;
    }
  }

 private:
  std::vector<Piece>& pieces_;
  uint64_t device_end_ = 0;
  const std::byte* host_end_ = nullptr;
};

void CopyBytes(const Extent& from, uint64_t from_offset, const Extent& to, uint64_t to_offset,
               uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const std::span<std::byte> source = from.From(from_offset + done);
    const std::span<std::byte> target = to.From(to_offset + done);
    const uint64_t now = std::min({bytes - done, source.size(), target.size()});
    std::memcpy(target.data(), source.data(), now);
    done += now;
  }
}

}  // namespace

void Plan::Add(uint32_t pool_number, const Slots& slots, std::span<const Part> parts) {
  const PoolLayout& pool = pools_[pool_number];
  const auto first_run = static_cast<uint32_t>(runs_.size());
  for (const Part& part : parts) AddRuns(pool, slots, part);

  // Memory bears scattered writes far better than scattered reads, so the source is read in order.
  if (direction_ == Direction::kStore) {
    std::ranges::sort(std::span(runs_).subspan(first_run), {}, [](const Run& run) {
      return (uint64_t{run.block} << 32U) | run.cell_in_block;
    });
  }
  for (uint32_t run = first_run; run < runs_.size(); ++run) {
    const bool fed = targets_[runs_[run].target].extent == nullptr;
    const bool new_target = run == first_run || runs_[run].target != runs_[run - 1].target;
    if (run == first_run || segments_.back().cells * pool.cell_size() >= kSegmentTokens ||
        (new_target && (fed || segments_.back().fed))) {
      if (fed && new_target) ++fed_targets_;
      segments_.push_back({.pool = &pool,
                           .first_run = run,
                           .runs = 0,
                           .cells = 0,
                           .fed = fed,
                           .fed_before = fed_targets_ - (fed ? 1 : 0)});
    }
    ++segments_.back().runs;
    segments_.back().cells += runs_[run].cells;
  }
}

void Plan::AddRuns(const PoolLayout& pool, const Slots& slots, const Part& part) {
  const uint32_t cell_size = pool.cell_size();
  const auto layers = static_cast<uint32_t>(pool.layers().size());
  if (targets_.empty() || part.extent == nullptr || targets_.back().extent != part.extent) {
    targets_.push_back(
        {.extent = part.extent, .pool = &pool, .cells = part.held.size() / cell_size});
  }
  const auto target = static_cast<uint32_t>(targets_.size() - 1);
  if (direction_ == Direction::kRetrieve) {
    all_ready_ &= part.extent != nullptr && part.extent->ready_layers() >= layers;
  }
  for (uint32_t layer = pool.LayersIn(first_step_); layer < pool.LayersIn(steps_); ++layer) {
    bytes_ += part.moved.size() / cell_size * pool.layers()[layer].cell_bytes;
  }
  const uint32_t place = part.place.value_or(part.moved.begin - part.held.begin);

  for (uint32_t token = part.moved.begin; token < part.moved.end;) {
    const uint32_t slot = slots.SlotOf(token, pool.block_size());
    const uint32_t cell = (place + (token - part.moved.begin)) / cell_size;
    const uint32_t offset = slot % pool.block_size();
    const uint32_t most =
        std::min({part.moved.end - token, pool.block_size() - offset, kSegmentTokens,
                  pool.tiled() ? pool.tile_cells() - (cell % pool.tile_cells()) : kSegmentTokens});
    uint32_t tokens = slots.per_block() ? std::max(most, cell_size) : cell_size;
    while (tokens < most && slots.SlotOf(token + tokens, pool.block_size()) == slot + tokens) {
      ++tokens;
    }
    runs_.push_back({.block = slot / pool.block_size(),
                     .cell_in_block = offset,
                     .target = target,
                     .cell_in_extent = cell,
                     .cells = tokens / cell_size});
    token += tokens;
  }
}

uint64_t Plan::FedBefore(Position position) const {
  return (uint64_t{position.step} * fed_targets_) + segments_[position.segment].fed_before;
}

void Plan::EndAfter(uint32_t pool, std::shared_ptr<Extent> extent) {
  ends_after_.push_back({.extent = std::move(extent), .pool = &pools_[pool], .cells = 0});
}

Plan::Position Plan::Ready() {
  const bool held_back = std::ranges::any_of(ends_after_, [](const Target& other) {
    return other.extent->ready_layers() < other.pool->layers().size() && !other.extent->failed();
  });
  const Fate fate = fate_ ? fate_->load() : Fate::kCommitted;
  failed_ |= fate == Fate::kAbandoned;
  const Position end{.step = held_back || fate != Fate::kCommitted ? steps_ - 1 : steps_,
                     .segment = 0};
  if (all_ready_) return end;
  while (ready_ < end && IsReady(ready_)) ready_ = Next(ready_);
  return ready_;
}

bool Plan::IsReady(Position position) {
  const Segment& segment = segments_[position.segment];
  const std::optional<uint32_t> layer = segment.pool->LayerAt(position.step);
  if (!layer) return true;
  if (segment.fed) {
    failed_ |= feed_->failed();
    return feed_->arrived() > FedBefore(position);
  }
  const uint32_t last = runs_[segment.first_run + segment.runs - 1].target;
  for (uint32_t target = runs_[segment.first_run].target; target <= last; ++target) {
    const Extent& extent = *targets_[target].extent;
    if (extent.ready_layers() > *layer) continue;
    failed_ |= extent.failed();
    return false;
  }
  return true;
}

void Plan::MarkDone(uint32_t steps) const {
  if (direction_ != Direction::kStore) return;
  for (const Target& target : targets_) {
    const uint32_t layers = target.pool->LayersIn(steps);
    if (layers > target.extent->ready_layers()) target.extent->set_ready_layers(layers);
  }
}

Plan::Position Plan::Next(Position position) const {
  if (++position.segment < segments_.size()) return position;
  return {.step = position.step + 1, .segment = 0};
}

Plan::Position Plan::Advance(Position from, Position limit, uint64_t budget) const {
  for (uint64_t cost = 0; from < limit && cost < budget; from = Next(from)) {
    const Segment& segment = segments_[from.segment];
    const std::optional<uint32_t> number = segment.pool->LayerAt(from.step);
    if (!number) continue;
    const LayerLayout& layer = segment.pool->layers()[*number];
    const bool by_run = std::ranges::all_of(layer.planes, &Plane::rows_adjoin);
    cost += (segment.cells * layer.cell_bytes) +
            ((by_run ? segment.runs : segment.cells) * layer.strips * kPieceCost);
  }
  return from;
}

void Plan::AppendPieces(Position from, Position to, std::vector<Piece>& pieces) const {
  for (; from < to; from = Next(from)) {
    const Segment& segment = segments_[from.segment];
    const std::optional<uint32_t> number = segment.pool->LayerAt(from.step);
    if (!number) continue;
    const Feed::Slice fed = segment.fed ? feed_->Get(FedBefore(from)) : Feed::Slice();
    for (const Plane& plane : segment.pool->layers()[*number].planes) {
      AppendPlane(segment, plane, fed, pieces);
    }
  }
}

void Plan::AppendPlane(const Segment& segment, const Plane& plane, Feed::Slice fed,
                       std::vector<Piece>& pieces) const {
  const uint64_t base = addresses_[plane.allocation] + plane.offset;
  PieceWriter writer(pieces);
  for (const Run& run : std::span(runs_).subspan(segment.first_run, segment.runs)) {
    const Target& target = targets_[run.target];
    const Extent& extent = segment.fed ? *fed.memory : *target.extent;
    for (uint64_t lane = 0; lane < plane.lanes.size(); ++lane) {
      uint64_t device = base + (run.block * plane.block_stride) +
                        (run.cell_in_block * plane.cell_stride) + plane.lanes[lane];
      uint64_t offset = segment.pool->ExtentOffset(plane, target.cells, run.cell_in_extent, lane) -
                        fed.first_byte;
      if (plane.rows_adjoin()) {
        writer.Add(device, extent, offset, run.cells * plane.part_bytes);
        continue;
      }
      for (uint32_t cell = 0; cell < run.cells; ++cell, device += plane.cell_stride) {
        for (uint64_t part = 0; part < plane.parts.size(); ++part, offset += plane.part_bytes) {
          writer.Add(device + plane.parts[part], extent, offset, plane.part_bytes);
        }
      }
    }
  }
}

void CopyLeadingTokens(const PoolLayout& pool, uint32_t tokens, const Extent& from,
                       uint32_t from_tokens, const Extent& to, uint32_t to_tokens) {
  const uint32_t cells = tokens / pool.cell_size();
  const uint32_t tile = pool.tiled() ? pool.tile_cells() : cells;
  for (const LayerLayout& layer : pool.layers()) {
    for (const Plane& plane : layer.planes) {
      for (uint32_t cell = 0; cell < cells; cell += tile) {
        for (uint64_t lane = 0; lane < plane.lanes.size(); ++lane) {
          CopyBytes(from, pool.ExtentOffset(plane, from_tokens / pool.cell_size(), cell, lane), to,
                    pool.ExtentOffset(plane, to_tokens / pool.cell_size(), cell, lane),
                    std::min(tile, cells - cell) * plane.row_bytes());
        }
      }
    }
  }
}

}  // namespace kvdepot
