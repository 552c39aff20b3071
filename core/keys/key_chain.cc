#include "core/keys/key_chain.h"

#include <algorithm>
#include <tuple>

#include "core/keys/hasher.h"

namespace kvdepot {
namespace {

// A chunk's input is: parent, tokens, digest of media if it has any, count of tokens. The count
// and the total length tell the parts apart.
struct ChunkHasher {
  Hasher tokens;
  Hasher media = {};
  bool has_media = false;

  Key Finish(uint32_t length) const {
    Hasher whole = tokens;
    if (has_media) whole.Add(media.Finish());
    return whole.Number(length).Finish();
  }
};

}  // namespace

KeyChain::KeyChain(const KeySpace& space, const Prompt& prompt)
    : chunk_size_(space.chunk_size),
      tokens_(prompt.tokens.begin(), prompt.tokens.end()),
      media_(prompt.media) {
  std::ranges::sort(media_, {}, [](const Media& m) { return std::tie(m.position, m.hash); });

  const uint32_t chunks = tokens() / chunk_size_;
  links_.reserve(chunks + 1);
  links_.push_back(Hasher()
                       .Add(space.root)
                       .Field("salt", prompt.salt)
                       .Field("adapter", prompt.adapter)
                       .Finish());
  for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
    links_.push_back(KeysOf(chunk, {&chunk_size_, 1}).front());
  }
}

Key KeyChain::KeyOf(uint32_t chunk, uint32_t length) const {
  return length == chunk_size_ ? links_[chunk + 1] : KeysOf(chunk, {&length, 1}).front();
}

KeyChain::Keys KeyChain::KeysOf(uint32_t chunk, std::span<const uint32_t> lengths) const {
  const uint32_t begin = chunk * chunk_size_;
  auto media = std::ranges::lower_bound(media_, begin, {}, &Media::position);
  ChunkHasher hasher{.tokens = Hasher().Add(parent(chunk))};
  Keys keys;
  uint32_t taken = 0;
  for (const uint32_t length : lengths) {
    hasher.tokens.Raw(std::span(tokens_).subspan(begin + taken, length - taken));
    taken = length;
    for (; media != media_.end() && media->position < begin + length; ++media) {
      hasher.media.Number(media->position).Text(media->hash);
      hasher.has_media = true;
    }
    keys.push_back(hasher.Finish(length));
  }
  return keys;
}

}  // namespace kvdepot
