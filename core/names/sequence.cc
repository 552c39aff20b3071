#include "core/names/sequence.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace kvdepot {
namespace {

bool Covers(const Sequence::Share& share, const KeySpace::Family& family) {
  return std::ranges::find(share.space.families, family) != share.space.families.end();
}

bool HasWhole(const Sequence& sequence, const KeySpace::Family& family) {
  return std::ranges::any_of(sequence.shares, [&](const Sequence::Share& share) {
    return share.whole && Covers(share, family);
  });
}

// Up to where its tokens help to find the last chunk of those that are wanted.
uint32_t ReachOf(const KeyChain& chain) {
  return std::min(chain.tokens(), RoundUp(chain.wanted_tokens(), chain.chunk_size()));
}

}  // namespace

uint64_t Sequence::Bytes() const {
  uint64_t bytes = (chain.tokens() * sizeof(uint32_t)) + (chain.full_chunks() * sizeof(Key)) +
                   salt.size() + adapter.size();
  for (const Media& item : chain.media()) bytes += sizeof(item) + item.hash.size();
  return bytes;
}

uint64_t Sequence::PinnedBytes() const {
  uint64_t bytes = 0;
  for (const Share& share : shares) bytes += share.pin ? share.pin->bytes() : 0;
  return bytes;
}

bool Sequence::storing() const {
  return std::ranges::any_of(shares, [](const Share& share) { return share.fate != nullptr; });
}

uint32_t Sequence::CommonTokens(const KeyChain& other) const {
  const std::span<const uint32_t> own = chain.wanted();
  const auto common =
      static_cast<uint32_t>(std::ranges::mismatch(own, other.wanted()).in1 - own.begin());
  return chain.KeyAt(common) == other.KeyAt(common) ? common : 0;
}

bool Sequence::IsThatOf(const KeyChain& other) const {
  const uint32_t tokens = chain.wanted_tokens();
  const uint32_t common = std::min(ReachOf(chain), ReachOf(other));
  return tokens == other.wanted_tokens() && chain.KeyAt(common) == other.KeyAt(common);
}

void Sequence::Join(Sequence other) {
  if (ReachOf(other.chain) > ReachOf(chain)) chain = other.chain;
  shares.splice(shares.end(), other.shares);
}

void Sequence::DropSuperseded() {
  absl::flat_hash_set<std::pair<Key, size_t>> seen;
  for (auto share = shares.end(); share != shares.begin();) {
    const std::vector<KeySpace::Family>& families = (--share)->space.families;
    if (!share->fate && !seen.emplace(families.front().mark, families.size()).second) {
      share = shares.erase(share);
    }
  }
}

const Sequence::Share* Sequence::StoreOf(const KeySpace& space) const {
  const auto found = std::ranges::find_if(shares, [&](const Share& share) {
    return share.fate && std::ranges::any_of(space.families, [&](const auto& family) {
             return Covers(share, family) && !HasWhole(*this, family);
           });
  });
  return found == shares.end() ? nullptr : &*found;
}

bool Sequence::IsReadableBy(const KeySpace& space) const {
  return std::ranges::all_of(space.families, [&](const KeySpace::Family& family) {
    if (HasWhole(*this, family)) return true;
    bool covered = false;
    for (const Share& share : shares) {
      if (!Covers(share, family)) continue;
      if (share.fate && !share.preview) return false;
      covered = true;
    }
    return covered;
  });
}

}  // namespace kvdepot
