#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "core/cache/pending_store.h"
#include "core/keys/key_chain.h"
#include "core/keys/key_space.h"
#include "core/names/pin_budget.h"
#include "core/transfer/plan.h"

namespace kvdepot {

// What a name stands for: a prompt, and what each shard of the model keeps of its KV.
struct Sequence {
  // What one worker, or a scheduler for all of its workers, has put under the name.
  struct Share {
    KeySpace space;
    // A conversation's holds nothing.
    std::unique_ptr<PinBudget::Pin> pin = {};
    // Whether that has all of the sequence.
    bool whole = false;
    // Set while its store is in progress. It can be read meanwhile if it has a preview.
    std::shared_ptr<std::atomic<Plan::Fate>> fate = {};
    std::optional<Preview> preview = {};
  };

  // Its wanted tokens are the sequence. Those after them only help to find its last chunk.
  KeyChain chain;
  std::string salt;
  std::string adapter;
  std::list<Share> shares = {};

  static Sequence Of(KeyChain chain, const Prompt& prompt) {
    return {.chain = std::move(chain),
            .salt = std::string(prompt.salt),
            .adapter = std::string(prompt.adapter)};
  }

  // Roughly, the memory that it takes outside the pool.
  uint64_t Bytes() const;
  uint64_t PinnedBytes() const;
  bool storing() const;
  bool IsAllIn(const Hold& hold, const KeySpace& space) const {
    return hold.tokens() >= RoundDown(chain.wanted_tokens(), space.cell_size);
  }

  // How many of its leading tokens `other` has too, with the same salt, adapter and media.
  uint32_t CommonTokens(const KeyChain& other) const;
  // Whether it has just those tokens, and one chain can find the last chunks of both.
  bool IsThatOf(const KeyChain& other) const;
  // Takes over the shares of such a one.
  void Join(Sequence other);
  // Of the shares that are not being stored, keeps each shard's last.
  void DropSuperseded();

  // A store in progress for a shard of `space` that does not have all of it yet, or null.
  const Share* StoreOf(const KeySpace& space) const;
  // Whether every shard of `space` has a share, and none only a store that cannot be read yet.
  bool IsReadableBy(const KeySpace& space) const;
};

}  // namespace kvdepot
