#include "core/tier/fill.h"

#include <algorithm>

namespace kvdepot {
namespace {

// Smaller slices are read several at a time, since a drive is slow at small reads.
constexpr uint64_t kReadBytes = 512 * kKiB;

}  // namespace

Fill::Fill(Saved source, Extents extents)
    : source_(std::move(source)), extents_(std::move(extents)) {
  for (const ChunkShape::Group& group : shape().groups()) {
    const bool follows = !reads_.empty() && reads_.back().layers.pool == group.pool;
    uint32_t begin = follows ? reads_.back().layers.end : 0;
    for (const uint32_t end = begin + group.layers; begin < end; begin = reads_.back().layers.end) {
      // No read has more layers than came before it, so that the first ones arrive early.
      const auto layers = static_cast<uint32_t>(std::min<uint64_t>(
          {DivideRoundingUp(kReadBytes, group.slice_bytes), std::max(begin, 1U), end - begin}));
      reads_.push_back({.layers = {.pool = group.pool, .begin = begin, .end = begin + layers}});
    }
  }
}

std::optional<ReadSink::Order> Fill::Claim(uint64_t number) {
  const std::lock_guard lock(mutex_);
  Read& read = reads_[number];
  if (state_ != State::kReading || std::exchange(read.claimed, true)) return std::nullopt;
  const auto [pool, begin, end] = read.layers;
  const uint64_t offset = shape().Offset(pool, begin);
  return Order{.chunk = source_.chunk.get(),
               .layers = read.layers,
               .to = extents_[pool]->SpansOf(offset, shape().Offset(pool, end) - offset)};
}

void Fill::Finish(uint64_t number, bool verified) {
  if (!verified) return Fail();
  const std::lock_guard lock(mutex_);
  if (state_ != State::kReading) return;
  reads_[number].done = true;
  // Before the last layer is ready, or its reader could let go of a chunk that seems unfinished.
  if (++done_ == reads_.size()) state_ = State::kDone;

  const uint32_t pool = reads_[number].layers.pool;
  Extent& extent = *extents_[pool];
  for (; number < reads_.size(); ++number) {
    const Read& read = reads_[number];
    if (!read.done || read.layers.pool != pool || read.layers.begin != extent.ready_layers()) break;
    extent.set_ready_layers(read.layers.end);
  }
}

void Fill::Fail() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kReading) return;
  state_ = State::kFailed;
  for (const std::shared_ptr<Extent>& extent : extents_) extent->Fail();
}

}  // namespace kvdepot
