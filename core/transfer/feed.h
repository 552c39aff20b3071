#pragma once

#include <cstdint>

#include "core/base/basics.h"
#include "core/pool/extent.h"

namespace kvdepot {

// Supplies the parts of a retrieve that have no extent, a few slices at a time. That lets a
// retrieve be larger than the host pool.
//
// Slices are numbered in the order in which they are copied: step * (such parts) + (which of them).
// A part that has no layer at a step still takes a number.
class Feed : Immovable {
 public:
  struct Slice {
    const Extent* memory = nullptr;
    // The offset, in the extent that the part would have, of the first byte of `memory`.
    uint64_t first_byte = 0;
  };

  virtual ~Feed() = default;

  // These take no lock. The leading slices that have arrived, whether no more will, and one that
  // has arrived and is not yet given back.
  virtual uint64_t arrived() const = 0;
  virtual bool failed() const = 0;
  virtual Slice Get(uint64_t number) const = 0;

  // Gives back the leading `copied` slices, and asks for those of the `released` steps. Calls may
  // come out of order, and after the retrieve has ended.
  virtual void Pace(uint64_t copied, uint32_t released) = 0;
};

}  // namespace kvdepot
