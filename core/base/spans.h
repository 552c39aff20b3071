// Bytes that lie in several stretches of memory, one after another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/container/inlined_vector.h"

namespace kvdepot {

using Spans = absl::InlinedVector<std::span<std::byte>, 4>;

inline uint64_t BytesIn(const Spans& spans) {
  uint64_t bytes = 0;
  for (const std::span<std::byte> span : spans) bytes += span.size();
  return bytes;
}

// Up to `bytes` of `spans`, from `offset` on.
inline Spans SubSpans(const Spans& spans, uint64_t offset, uint64_t bytes) {
  Spans part;
  for (const std::span<std::byte> span : spans) {
    const uint64_t skipped = std::min(offset, span.size());
    const uint64_t taken = std::min(bytes, span.size() - skipped);
    if (taken > 0) part.push_back(span.subspan(skipped, taken));
    offset -= skipped;
    bytes -= taken;
    if (bytes == 0) break;
  }
  return part;
}

inline void Gather(const Spans& from, std::byte* to) {
  for (const std::span<std::byte> span : from) to = std::ranges::copy(span, to).out;
}

inline void Scatter(const std::byte* from, const Spans& to) {
  for (const std::span<std::byte> span : to) {
    std::memcpy(span.data(), from, span.size());
    from += span.size();
  }
}

}  // namespace kvdepot
