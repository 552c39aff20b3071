#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace kvdepot {

// An image or other input that the token ids only stand in for.
struct Media {
  uint32_t position = 0;  // of its first token
  std::string hash;
};

// Everything about one request that its KV depends on. Does not own the tokens or the names.
struct Prompt {
  std::span<const uint32_t> tokens;
  std::string_view salt = {};
  std::string_view adapter = {};
  std::vector<Media> media = {};
  // No more than so many leading tokens are wanted. The rest still help to find the chunk that the
  // last of those are in.
  uint32_t limit = UINT32_MAX;

  uint32_t wanted_tokens() const {
    return static_cast<uint32_t>(std::min<size_t>(tokens.size(), limit));
  }

  // Checks the prompt against the limits.
  absl::Status Check() const;
};

}  // namespace kvdepot
