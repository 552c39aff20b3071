// Units, time and small arithmetic that every module shares.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace kvdepot {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Deadline = Clock::time_point;

// A store copies from a worker to the host pool; a retrieve, from the pool to a worker.
enum class Direction : uint8_t { kStore, kRetrieve };

// The tokens from `begin` up to, but not including, `end`.
struct TokenRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  uint32_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool Overlaps(TokenRange other) const { return begin < other.end && other.begin < end; }
};

template <typename T>
constexpr T DivideRoundingUp(T value, T divisor) {
  return (value / divisor) + (value % divisor == 0 ? 0 : 1);
}

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return DivideRoundingUp(value, multiple) * multiple;
}

template <typename T>
constexpr T RoundDown(T value, T multiple) {
  return value - (value % multiple);
}

// Base of the types that other objects or threads point into.
class Immovable {
 public:
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  ~Immovable() = default;
};

}  // namespace kvdepot
