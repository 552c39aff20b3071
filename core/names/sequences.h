#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/patience.h"
#include "core/cache/prefix_cache.h"
#include "core/names/name_table.h"

namespace kvdepot {

// Finds extents by a name: handoffs, named prefixes and conversations.
//
// A name is a prompt and pins. Its chunks are the prefix cache's own, found by their keys, so names
// share them with each other and with lookups by content. A call that fails changes no name.
//
// Thread-safe. Takes the index's lock under its own. Names that it is given must have been checked.
class Sequences : Immovable {
 public:
  // A client. Its uses of conversations end with it.
  class User : Immovable {
   public:
    explicit User(Sequences& sequences) : sequences_(sequences) {}
    ~User();

   private:
    friend class Sequences;
    Sequences& sequences_;
    NameTable::User uses_;
  };

  // Who asks, and about which name.
  struct Call {
    const KeySpace& space;
    const Name& name;
    const std::string& owner;
  };

  // As in Sequence.
  struct Contents {
    KeyChain chain;
    std::string salt;
    std::string adapter;
    // The leading tokens that a retrieve by name would give.
    uint32_t cached_tokens;
    bool storing;
  };

  struct Row {
    Name name;
    std::string model;
    std::string owner;
    uint32_t tokens;
    uint64_t pinned_bytes;
    bool storing;
    bool in_use;
    Duration age;
    Duration time_left;
  };

  struct Usage {
    NameTable::Usage table;
    uint64_t pinned_bytes;
    uint64_t most_pinned_bytes;
    uint64_t refused;
  };

  // `wake` makes all transfers look at their sources again.
  Sequences(PrefixCache& cache, NameLimits limits, std::function<void()> wake)
      : cache_(cache),
        wake_(std::move(wake)),
        budget_(limits.pinned_bytes),
        table_(limits, mutex_) {}

  // Each of these three gives the name's cached tokens. With `must_exist`, Put() is an update.
  absl::StatusOr<uint32_t> Put(const Call& call, const Prompt& prompt, bool must_exist);
  absl::StatusOr<uint32_t> Shrink(const Call& call, uint32_t tokens);
  absl::StatusOr<uint32_t> Fork(const Call& call, const Name& parent);

  // Waits until the name can be read, and for a conversation until its store has ended. With
  // `user`, a conversation is then in use.
  absl::StatusOr<Contents> Fetch(const Call& call, const Patience& patience, User* user);
  absl::Status EndUse(const Call& call, User& user);
  bool Contains(const Call& call) const;

  absl::Status Release(const Call& call);
  uint64_t Release(const NameFilter& filter);
  std::vector<Row> List(const NameFilter& filter) const;

  // As in PrefixCache, for a `spec` that has `name`.
  absl::StatusOr<Transfer> PlanStore(const Attachment& attachment, const TransferSpec& spec,
                                     const Name& name);
  absl::StatusOr<Transfer> PlanRetrieve(const Attachment& attachment, const TransferSpec& spec,
                                        const Name& name);

  Usage usage() const;

 private:
  using Record = NameTable::Record;
  using Pin = PinBudget::Pin;
  struct Storing;

  // All but the last need the lock.
  absl::StatusOr<Record*> Find(const KeySpace& space, const Name& name) const;
  absl::StatusOr<std::unique_ptr<Pin>> Take(const Name& name, PinBudget::Chunks chunks);
  absl::StatusOr<uint32_t> Derive(const Call& call, const Sequence& parent, uint32_t tokens);
  absl::StatusOr<uint32_t> Settle(const Call& call, Sequence sequence);
  absl::StatusOr<Record*> Assign(const Call& call, Sequence sequence);
  void Confirm(Record& record, Sequence& sequence, uint64_t shard);
  void EndStore(Storing& storing, std::optional<Hold> held);

  PrefixCache& cache_;
  const std::function<void()> wake_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t refused_ = 0;
  PinBudget budget_;
  NameTable table_;
};

}  // namespace kvdepot
