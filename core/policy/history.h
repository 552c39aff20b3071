#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>

#include "absl/container/inlined_vector.h"
#include "core/policy/age.h"
#include "core/policy/drift.h"
#include "core/policy/key_memory.h"
#include "core/policy/life_table.h"
#include "core/policy/outlook.h"

namespace kvdepot {

// The calls that a request may make, each any number of times.
enum class Call : uint8_t { kLookup, kRetrieve, kStore };

// Remembers when chunks were last asked for, held or not. It tells requests apart, keeps the
// logical clock, puts chunks in groups, and fills the life table.
//
// A lookup begins a request unless one for the same prompt is still waiting to be served. So does a
// retrieve, which also serves it. A store serves it, and adds chunks, but is never a reuse.
//
// Not thread-safe.
class History {
 public:
  struct Sighting {
    // Some bits of each chunk's key, in order. At least one.
    std::span<const uint64_t> keys;
    bool last_is_unfull = false;
  };

  struct Seen {
    absl::InlinedVector<Group, 32> groups = {};
    // The call is the first of its request.
    bool begins = false;
    // A lookup or a retrieve has just asked for this prompt, or for its start.
    bool was_asked = false;
  };

  // About how many chunks to remember.
  void set_limit(uint64_t chunks);

  Seen Note(Call call, Sighting prompt);
  // For a call that only repeats what another worker's tells. It changes nothing.
  Seen Peek(Sighting prompt) const;

  Tick now() const { return now_; }
  // Nothing is old enough for a later one.
  uint32_t bands() const { return bands_; }
  // Brings the life table up to date, and fades it by `kept`, or more if the workload has changed.
  void Settle(double kept) { table_.Settle(bands_, drift_.Settle(kept)); }
  const LifeTable& table() const { return table_; }

 private:
  // Neighbouring chunks of one request that have the same past.
  struct Cohort {
    Tick seen = 0;
    // Those that are in the life table, and have not been seen since.
    uint32_t waiting = 0;
    Group group = {};
    uint8_t uses = 0;
    // Their last request began with a lookup or a retrieve.
    bool asked : 1 = false;
    bool served : 1 = false;
  };
  // Some chunks of a prompt: the cohort that they are in, if any, and the one that they would join.
  struct Part {
    uint32_t chunks;
    uint32_t serial;
    Cohort next = {};
  };
  using Parts = absl::InlinedVector<Part, 8>;

  Parts Recall(std::span<const uint64_t> keys) const;
  // The last that any of `parts` is in, or one with no uses.
  Cohort LastKnown(const Parts& parts) const;
  Seen Regroup(Parts& parts, bool reused) const;
  void CountReuses(const Parts& parts);
  void Advance();
  void Move(Sighting prompt, const Parts& parts);
  void Join(std::span<const uint64_t> keys, Cohort cohort, bool measured);
  void Release(uint32_t serial, uint32_t chunks);

  bool Remembers(uint32_t serial) const {
    return serial != KeyMemory::kNone && serial - oldest_ < cohorts_.size();
  }
  uint32_t next_serial() const { return oldest_ + static_cast<uint32_t>(cohorts_.size()); }
  const Cohort& At(uint32_t serial) const { return cohorts_[serial - oldest_]; }
  Cohort& At(uint32_t serial) { return cohorts_[serial - oldest_]; }

  KeyMemory memory_;
  // In the order of their serial numbers, which is that of time.
  std::deque<Cohort> cohorts_;
  uint32_t oldest_ = 0;
  uint64_t most_cohorts_ = 0;
  // For each band, the oldest cohort that has yet to grow out of it.
  std::array<uint32_t, kBands> leaving_ = {};
  uint32_t bands_ = 1;
  Tick now_ = 0;
  LifeTable table_;
  Drift drift_;
};

}  // namespace kvdepot
