#include "core/transfer/plan.h"

#include <algorithm>
#include <cstring>

namespace kvdepot {
namespace {

// Bounds the smallest batch, whatever the chunk size.
constexpr uint32_t kSegmentTokens = 256;

// A piece takes about as long as this many more bytes. Counting it keeps batches of tiny pieces
// short, in time and in memory.
constexpr uint64_t kPieceCost = 128;

// Joins copies that are adjacent on both sides, and cuts them where the extent's pages part.
class PieceWriter {
 public:
  PieceWriter(const Extent& extent, std::vector<Piece>& pieces)
      : cursor_(extent), pieces_(pieces) {}

  void Add(uint64_t device, uint64_t offset, uint64_t bytes) {
    if (device != device_ + bytes_ || offset != offset_ + bytes_) {
      Flush();
      device_ = device;
      offset_ = offset;
    }
    bytes_ += bytes;
  }

  void Flush() {
    while (bytes_ > 0) {
      const std::span<std::byte> host = cursor_.From(offset_);
      const uint64_t bytes = std::min(bytes_, host.size());
      pieces_.push_back({.device = device_, .host = host.data(), .bytes = bytes});
      device_ += bytes;
      offset_ += bytes;
      bytes_ -= bytes;
    }
  }

 private:
  Extent::Cursor cursor_;
  std::vector<Piece>& pieces_;
  uint64_t device_ = 0;
  uint64_t offset_ = 0;
  uint64_t bytes_ = 0;
};

void AddRows(const Plane& plane, uint64_t device, uint64_t offset, uint32_t cells,
             PieceWriter& writer) {
  if (plane.rows_adjoin()) {
    writer.Add(device, offset, cells * plane.part_bytes);
    return;
  }
  for (uint32_t cell = 0; cell < cells; ++cell, device += plane.cell_stride) {
    for (uint64_t part = 0; part < plane.parts.size(); ++part, offset += plane.part_bytes) {
      writer.Add(device + plane.parts[part], offset, plane.part_bytes);
    }
  }
}

void CopyBytes(Extent::Cursor& from, uint64_t from_offset, Extent::Cursor& to, uint64_t to_offset,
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

void Plan::Add(uint32_t pool_number, const std::shared_ptr<Extent>& extent, TokenRange held,
               TokenRange moved, const Slots& slots) {
  const PoolLayout& pool = pools_[pool_number];
  const uint32_t cell_size = pool.cell_size();
  const uint32_t segment_tokens = RoundUp(kSegmentTokens, cell_size);
  bytes_ += pool.ExtentBytes(moved.size());

  for (uint32_t begin = moved.begin, end = 0; begin < moved.end; begin = end) {
    end = std::min(moved.end,
                   held.begin + RoundDown(begin - held.begin, segment_tokens) + segment_tokens);
    const auto first_run = static_cast<uint32_t>(runs_.size());
    for (uint32_t token = begin; token < end; token += cell_size) {
      const uint32_t slot = slots.SlotOf(token, pool.block_size());
      const Run cell{.block = slot / pool.block_size(),
                     .cell_in_block = slot % pool.block_size() / cell_size,
                     .cell_in_extent = (token - held.begin) / cell_size,
                     .cells = 1};
      const bool continues =
          token > begin && runs_.back().block == cell.block &&
          runs_.back().cell_in_block + runs_.back().cells == cell.cell_in_block &&
          (!pool.tiled() || cell.cell_in_extent % pool.tile_cells() != 0);
      if (continues) {
        ++runs_.back().cells;
      } else {
        runs_.push_back(cell);
      }
    }
    if (extent->ready_layers() < pool.layers().size()) {
      unready_.push_back(static_cast<uint32_t>(segments_.size()));
    }
    segments_.push_back({.extent = extent,
                         .pool = &pool,
                         .extent_cells = held.size() / cell_size,
                         .cells = (end - begin) / cell_size,
                         .first_run = first_run,
                         .runs = static_cast<uint32_t>(runs_.size()) - first_run});
  }
}

uint32_t Plan::ReadySteps() const {
  uint32_t steps = steps_;
  for (const uint32_t index : unready_) {
    const Segment& segment = segments_[index];
    const uint32_t ready = segment.extent->ready_layers();
    if (ready < segment.pool->layers().size()) steps = std::min(steps, ready);
  }
  return steps;
}

void Plan::MarkReady(uint32_t steps) const {
  for (const Segment& segment : segments_) segment.extent->set_ready_layers(steps);
}

Plan::Position Plan::Next(Position position) const {
  if (++position.segment < segments_.size()) return position;
  return {.step = position.step + 1, .segment = 0};
}

Plan::Position Plan::Advance(Position from, uint32_t step_limit, uint64_t budget) const {
  for (uint64_t cost = 0; from.step < step_limit && cost < budget; from = Next(from)) {
    const Segment& segment = segments_[from.segment];
    if (from.step >= segment.pool->layers().size()) continue;
    const LayerLayout& layer = segment.pool->layers()[from.step];
    const bool by_run = std::ranges::all_of(layer.planes, &Plane::rows_adjoin);
    cost += (segment.cells * layer.cell_bytes) +
            ((by_run ? segment.runs : segment.cells) * layer.strips * kPieceCost);
  }
  return from;
}

void Plan::AppendPieces(Position from, Position to, std::vector<Piece>& pieces) const {
  for (; from < to; from = Next(from)) {
    const Segment& segment = segments_[from.segment];
    if (from.step >= segment.pool->layers().size()) continue;
    for (const Plane& plane : segment.pool->layers()[from.step].planes) {
      AppendPlane(segment, plane, pieces);
    }
  }
}

void Plan::AppendPlane(const Segment& segment, const Plane& plane,
                       std::vector<Piece>& pieces) const {
  const uint64_t base = addresses_[plane.allocation] + plane.offset;
  PieceWriter writer(*segment.extent, pieces);
  for (const Run& run : std::span(runs_).subspan(segment.first_run, segment.runs)) {
    const uint64_t device =
        base + (run.block * plane.block_stride) + (run.cell_in_block * plane.cell_stride);
    for (uint64_t lane = 0; lane < plane.lanes.size(); ++lane) {
      AddRows(plane, device + plane.lanes[lane],
              segment.pool->ExtentOffset(plane, segment.extent_cells, run.cell_in_extent, lane),
              run.cells, writer);
    }
  }
  writer.Flush();
}

void CopyLeadingTokens(const PoolLayout& pool, uint32_t tokens, const Extent& from,
                       uint32_t from_tokens, const Extent& to, uint32_t to_tokens) {
  Extent::Cursor source(from);
  Extent::Cursor target(to);
  const uint32_t cells = tokens / pool.cell_size();
  const uint32_t tile = pool.tiled() ? pool.tile_cells() : cells;
  for (const LayerLayout& layer : pool.layers()) {
    for (const Plane& plane : layer.planes) {
      for (uint32_t cell = 0; cell < cells; cell += tile) {
        for (uint64_t lane = 0; lane < plane.lanes.size(); ++lane) {
          CopyBytes(source, pool.ExtentOffset(plane, from_tokens / pool.cell_size(), cell, lane),
                    target, pool.ExtentOffset(plane, to_tokens / pool.cell_size(), cell, lane),
                    std::min(tile, cells - cell) * plane.row_bytes());
        }
      }
    }
  }
}

}  // namespace kvdepot
