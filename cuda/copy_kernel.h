// The gather/scatter kernel, for pieces too small for DMA.
//
// It takes a table of pieces, so it knows nothing of layouts or directions. A warp copies one piece
// at a time, straight between GPU memory and the pinned pool. The body is a template over how
// memory is reached, so that the simulated driver runs this same code with every access checked.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KVDEPOT_IN_KERNEL __device__ __forceinline__
#else
#define KVDEPOT_IN_KERNEL inline
#endif

namespace kvdepot::cuda {

inline constexpr const char* kCopyKernelName = "kvdepot_copy_pieces";
inline constexpr uint32_t kWarpThreads = 32;
inline constexpr uint32_t kBlockThreads = 512;

// Addresses as the GPU sees them.
struct KernelPiece {
  uint64_t from;
  uint64_t to;
  uint64_t bytes;
};

// The kernel's one parameter.
struct KernelTable {
  uint64_t pieces;  // the address of an array of KernelPiece
  uint64_t count;
};

struct alignas(16) Word16 {
  uint64_t low;
  uint64_t high;
};

template <typename Word, typename Memory>
KVDEPOT_IN_KERNEL void CopyAsLane(const KernelPiece& piece, uint32_t lane, Memory& memory) {
  // A read from the host takes a microsecond or more, so several are issued before the first
  // write. Four of the widest make 2 KiB a warp: one token's K or V in many models.
  constexpr int kDepth = 4;
  constexpr uint64_t kStride = kWarpThreads * sizeof(Word);
  for (uint64_t first = lane * sizeof(Word); first < piece.bytes; first += kDepth * kStride) {
    Word words[kDepth];
    for (int i = 0; i < kDepth; ++i) {
      const uint64_t offset = first + (i * kStride);
      if (offset < piece.bytes) words[i] = *memory.template At<Word>(piece.from + offset);
    }
    for (int i = 0; i < kDepth; ++i) {
      const uint64_t offset = first + (i * kStride);
      if (offset < piece.bytes) *memory.template At<Word>(piece.to + offset) = words[i];
    }
  }
}

// The work of thread number `thread` of `threads`.
template <typename Memory>
KVDEPOT_IN_KERNEL void CopyAsThread(KernelTable table, uint32_t thread, uint32_t threads,
                                    Memory& memory) {
  const uint32_t lane = thread % kWarpThreads;
  for (uint64_t i = thread / kWarpThreads; i < table.count; i += threads / kWarpThreads) {
    const KernelPiece piece =
        *memory.template At<KernelPiece>(table.pieces + (i * sizeof(KernelPiece)));
    const uint64_t alignment = piece.from | piece.to | piece.bytes;
    if (alignment % sizeof(Word16) == 0) {
      CopyAsLane<Word16>(piece, lane, memory);
    } else if (alignment % sizeof(uint32_t) == 0) {
      CopyAsLane<uint32_t>(piece, lane, memory);
    } else {
      CopyAsLane<uint8_t>(piece, lane, memory);
    }
  }
}

}  // namespace kvdepot::cuda
