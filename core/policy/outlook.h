// What the policy knows of a chunk: the group whose reuse it shares, and what it costs to keep.
#pragma once

#include <array>
#include <cstdint>

namespace kvdepot {

// Chunks that have been used alike. Each trait is a level on a logarithmic scale.
class Group {
 public:
  enum Trait : uint8_t {
    kUses,     // how many requests have had it
    kNovelty,  // how many chunks of its last request were new
    kPause,    // how long it waited for that request; 0 if it did not
    kTraits,
  };
  static constexpr std::array<uint32_t, kTraits> kLevels = {7, 5, 12};
  static constexpr uint32_t kMostLevels = 12;
  // With the unknown one.
  static constexpr uint32_t kCount = 1 + (kLevels[0] * kLevels[1] * kLevels[2]);

  // Of a chunk that no request has had since the daemon started. It has no traits.
  Group() = default;
  explicit Group(uint32_t number) : number_(number) {}
  Group(uint32_t uses, uint32_t novelty, uint32_t pause)
      : number_(1 + uses + (kLevels[kUses] * (novelty + (kLevels[kNovelty] * pause)))) {}

  uint32_t number() const { return number_; }
  bool known() const { return number_ > 0; }
  uint32_t level(uint32_t trait) const {
    uint32_t rest = number_ - 1U;
    for (uint32_t lower = 0; lower < trait; ++lower) rest /= kLevels[lower];
    return rest % kLevels[trait];
  }

 private:
  uint16_t number_ = 0;
};

// Chunks of one kind are worth the same at the same age.
class Kind {
 public:
  // A weight is twice the binary logarithm of a model's bytes for a token, or 0 if unknown.
  static constexpr uint32_t kWeights = 64;

  Kind() = default;
  Kind(Group group, uint32_t weight) : bits_((group.number() * kWeights) + weight) {}

  Group group() const { return Group(bits_ / kWeights); }
  uint32_t weight() const { return bits_ % kWeights; }

  bool operator==(const Kind&) const = default;

 private:
  uint16_t bits_ = 0;
};

struct Outlook {
  Kind kind = {};
  // The chunk's number in its prompt, as far as this counts.
  uint16_t place = 0;
};

}  // namespace kvdepot
