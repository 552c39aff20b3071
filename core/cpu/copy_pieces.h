// The CPU device's copy loop.
//
// memcpy turns to non-temporal stores only for copies of many megabytes. A piece is a few
// kilobytes, so memcpy would first read every line that it is about to overwrite, and would push
// the engine's weights out of the cache.
#pragma once

#include <span>

#include "core/base/basics.h"
#include "core/device/device.h"

namespace kvdepot {

// When it returns, the copies are ordered before any later store of this thread's.
void CopyPieces(Direction direction, std::span<const Piece> pieces);

// The instruction set that it uses on this machine.
const char* CopyInstructionSet();

}  // namespace kvdepot
