#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/keys/identity.h"
#include "core/keys/key.h"
#include "core/keys/prompt.h"

namespace kvdepot {

// The keys of a prompt's chunks. Each hashes its parent's key, its tokens and the media that start
// among them, so equal keys mean an equal identity and an equal prefix.
class KeyChain {
 public:
  KeyChain(const KeySpace& space, const Prompt& prompt);

  uint32_t chunk_size() const { return chunk_size_; }
  uint32_t tokens() const { return static_cast<uint32_t>(tokens_.size()); }
  uint32_t full_chunks() const { return static_cast<uint32_t>(links_.size() - 1); }

  // The key of the chunk before `chunk`, or the root. Requires chunk <= full_chunks().
  const Key& parent(uint32_t chunk) const { return links_[chunk]; }

  // The key that `chunk` has when it is cut off after `length` tokens.
  Key KeyOf(uint32_t chunk, uint32_t length) const;

  // KeyOf for each of `lengths`, which ascend, in one pass over the tokens.
  using Keys = absl::InlinedVector<Key, 4>;
  Keys KeysOf(uint32_t chunk, std::span<const uint32_t> lengths) const;

 private:
  uint32_t chunk_size_;
  std::vector<uint32_t> tokens_;
  std::vector<Media> media_;  // by position
  std::vector<Key> links_;    // the root, then the key of each full chunk
};

}  // namespace kvdepot
