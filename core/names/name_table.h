#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/basics.h"
#include "core/base/timetable.h"
#include "core/names/name.h"
#include "core/names/sequence.h"

namespace kvdepot {

struct NameLimits {
  uint64_t names = 250'000;
  // For their token ids, outside the host pool.
  uint64_t token_bytes = 512 * kMiB;
  uint64_t pinned_bytes = 0;
};

// Which names there are, and for how long. A name goes when it is erased or has gone unused for its
// TTL. A conversation that nobody is using also goes, least recently used first, when a new name
// would pass the limits.
//
// Every call needs the lock that it was given.
class NameTable : Immovable {
 public:
  // Stands for a client: the numbers of the conversations that it is using.
  using User = absl::flat_hash_set<uint64_t>;

  struct Record {
    uint64_t number;
    Name name;
    Key identity;
    std::string model;
    std::string owner = {};
    Clock::time_point created = {};
    // The last is what the name stands for. It goes back to those before if the stores of the later
    // ones are abandoned. Never empty once it is touched.
    std::vector<std::shared_ptr<Sequence>> versions = {};
    // By the user, and the shard that it has fetched.
    std::map<std::pair<User*, uint64_t>, std::unique_ptr<PinBudget::Pin>> uses = {};

    // The table's own.
    Deadline expiry = {};
    uint64_t bytes = 0;
    std::optional<std::list<Record*>::iterator> idle = {};

    Sequence& sequence() const { return *versions.back(); }
  };

  struct Usage {
    std::array<uint64_t, Name::kKinds.size()> names = {};
    uint64_t expired = 0;
    uint64_t evicted = 0;
  };

  NameTable(NameLimits limits, std::mutex& mutex);

  // Null if there is none.
  Record* Find(uint64_t number) const;
  Record* Find(const KeySpace& space, const Name& name) const;
  // Oldest first.
  std::vector<Record*> Select(const NameFilter& filter) const;

  // Finds or adds the name, with room for a sequence of `bytes`. It must be given one, and touched.
  absl::StatusOr<Record*> Open(const KeySpace& space, const Name& name, uint64_t bytes);
  // After any use or change. Above zero, `ttl` is its TTL from now on.
  void Touch(Record& record, Duration ttl = {});
  void Erase(Record& record);

  // Those that `ends` picks by their user and shard.
  static void EndUses(Record& record, absl::FunctionRef<bool(const User*, uint64_t)> ends);

  const Usage& usage() const { return usage_; }

 private:
  void LeaveIdle(Record& record);

  const NameLimits limits_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Record>> records_;
  absl::flat_hash_map<std::string, absl::InlinedVector<Record*, 1>> by_id_;
  std::list<Record*> idle_;  // least recently used first
  uint64_t bytes_ = 0;
  uint64_t idle_bytes_ = 0;
  uint64_t last_number_ = 0;
  Usage usage_;
  Timetable expiries_;
};

}  // namespace kvdepot
