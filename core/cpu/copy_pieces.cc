#include "core/cpu/copy_pieces.h"

#include <algorithm>
#include <cstring>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/copy_pieces.cc"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvdepot::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLine = 64;

struct Copy {
  const std::byte* from;
  std::byte* to;
  size_t bytes;
};

HWY_INLINE std::byte* DeviceSide(const Piece& piece) {
  return reinterpret_cast<std::byte*>(piece.device);
}

HWY_INLINE Copy Orient(Direction direction, const Piece& piece) {
  std::byte* device = DeviceSide(piece);
  if (direction == Direction::kStore)
    return {.from = device, .to = piece.host, .bytes = piece.bytes};
  return {.from = piece.host, .to = device, .bytes = piece.bytes};
}

// `to` must start a line.
HWY_INLINE void StreamLine(const std::byte* from, std::byte* to) {
  const hn::CappedTag<uint32_t, kLine / sizeof(uint32_t)> words;
  for (size_t i = 0; i < kLine; i += hn::Lanes(words) * sizeof(uint32_t)) {
    hn::Stream(hn::LoadU(words, reinterpret_cast<const uint32_t*>(from + i)), words,
               reinterpret_cast<uint32_t*>(to + i));
  }
}

// Copies the part lines at both ends, and returns the whole lines between them.
HWY_INLINE Copy PeelEnds(Copy copy) {
  const size_t head = std::min(copy.bytes, -reinterpret_cast<uintptr_t>(copy.to) % kLine);
  const size_t body = RoundDown(copy.bytes - head, kLine);
  const size_t tail = copy.bytes - head - body;
  if (head != 0) std::memcpy(copy.to, copy.from, head);
  if (tail != 0) std::memcpy(copy.to + head + body, copy.from + head + body, tail);
  return {.from = copy.from + head, .to = copy.to + head, .bytes = body};
}

// Into the second-level cache, where hwy::Prefetch would crowd the first.
HWY_INLINE void Prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// The hardware follows the pool's side of a copy, which mostly runs straight on, but cannot foresee
// the jumps between a worker's slots. So a group of slots is touched well ahead, to have their TLB
// misses overlap; and slots that are to be read are fetched line by line just ahead.
void CopyPiecesWithTarget(Direction direction, std::span<const Piece> pieces) {
  constexpr size_t kTouchGroup = 16;
  constexpr size_t kFetchPiecesAhead = 2;
  constexpr size_t kFetchBytes = 2 * kKiB;  // after this much, the hardware has caught on

  size_t touched = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i % kTouchGroup == 0) {
      for (; touched < std::min(i + (2 * kTouchGroup), pieces.size()); ++touched) {
        Prefetch(DeviceSide(pieces[touched]));
      }
    }
    const Copy copy = PeelEnds(Orient(direction, pieces[i]));
    size_t done = 0;
    if (direction == Direction::kStore && i + kFetchPiecesAhead < pieces.size()) {
      const Piece ahead = pieces[i + kFetchPiecesAhead];
      for (const size_t end = std::min({copy.bytes, ahead.bytes, kFetchBytes}); done < end;
           done += kLine) {
        Prefetch(DeviceSide(ahead) + done);
        StreamLine(copy.from + done, copy.to + done);
      }
    }
    for (; done < copy.bytes; done += kLine) StreamLine(copy.from + done, copy.to + done);
  }
  hwy::FlushStream();
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace kvdepot::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvdepot {

HWY_EXPORT(CopyPiecesWithTarget);
HWY_EXPORT(TargetName);

void CopyPieces(Direction direction, std::span<const Piece> pieces) {
  HWY_DYNAMIC_DISPATCH(CopyPiecesWithTarget)(direction, pieces);
}

const char* CopyInstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace kvdepot
#endif
