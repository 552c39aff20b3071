#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace kvdepot {

// A serial number for each of the keys that were put last, in 8 bytes a key. It keeps 32 bits of a
// key, so it now and then takes one for another. That can cost a hit, but never gives a wrong one.
//
// Not thread-safe.
class KeyMemory {
 public:
  // Serial numbers go up and wrap, and are never this.
  static constexpr uint32_t kNone = 0;

  // It doubles as it fills, up to `keys` or less, and never shrinks.
  void set_limit(uint64_t keys) { most_sets_ = keys / kWays; }

  void Prefetch(uint32_t key) const { __builtin_prefetch(&sets_[SetOf(key)]); }

  uint32_t Find(uint32_t key) const {
    for (const Slot slot : sets_[SetOf(key)].slots) {
      if (slot.key == key) return slot.serial;
    }
    return kNone;
  }

  // `serial` must be the latest. Returns the one that it replaces: the key's own, or that of a key
  // which is now forgotten.
  uint32_t Put(uint32_t key, uint32_t serial) {
    if (filled_ > sets_.size() * kWays / 3 && 2 * sets_.size() <= most_sets_) {
      Grow(serial);
    }
    return Place({.key = key, .serial = serial}, serial);
  }

 private:
  static constexpr size_t kWays = 8;
  struct Slot {
    uint32_t key = 0;
    uint32_t serial = kNone;
  };
  struct alignas(64) Set {
    std::array<Slot, kWays> slots;
  };

  size_t SetOf(uint32_t key) const { return (key * sets_.size()) >> 32U; }

  uint32_t Place(Slot placed, uint32_t latest) {
    auto& slots = sets_[SetOf(placed.key)].slots;
    Slot* taken = slots.data();
    for (Slot& slot : slots) {
      if (slot.key == placed.key || slot.serial == kNone) {
        taken = &slot;
        break;
      }
      if (latest - slot.serial > latest - taken->serial) taken = &slot;
    }
    if (taken->serial == kNone) ++filled_;
    return std::exchange(*taken, placed).serial;
  }

  // Doubles, so that no set can overflow.
  void Grow(uint32_t latest) {
    const std::vector<Set> old = std::exchange(sets_, std::vector<Set>(2 * sets_.size()));
    filled_ = 0;
    for (const Set& set : old) {
      for (const Slot slot : set.slots) {
        if (slot.serial != kNone) Place(slot, latest);
      }
    }
  }

  std::vector<Set> sets_ = std::vector<Set>(256);
  uint64_t most_sets_ = 0;
  uint64_t filled_ = 0;
};

}  // namespace kvdepot
