#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "core/base/basics.h"
#include "core/base/timetable.h"

namespace kvdepot {

// Keeps what lookups have promised until a retrieve comes for it.
//
// A lease ends when any client releases it, when it expires, or when its owner goes.
// Thread-safe. What a lease owns is destroyed under the table's lock, which comes before all
// others.
class LeaseTable : Immovable {
 public:
  // Stands for the client that took some leases, and ends them when it is destroyed.
  class Owner : Immovable {
   public:
    explicit Owner(LeaseTable& table) : table_(table) {}
    ~Owner();

   private:
    friend class LeaseTable;
    LeaseTable& table_;
    std::set<uint64_t> leases_;  // guarded by the table's lock
  };

  struct Usage {
    uint64_t leases = 0;
    uint64_t expired_leases = 0;
  };

  LeaseTable();

  // The lease owns `held`. Returns its id, which is never 0.
  uint64_t Grant(Owner& owner, std::shared_ptr<const void> held, Duration lifetime);

  // Does nothing if the lease has ended.
  void Release(uint64_t id);

  Usage usage() const;

 private:
  struct Lease {
    std::shared_ptr<const void> held;
    Owner* owner;
    Deadline expiry;
  };

  void Erase(uint64_t id);  // needs the lock

  mutable std::mutex mutex_;
  std::map<uint64_t, Lease> leases_;
  uint64_t expired_leases_ = 0;
  Timetable expiries_;
};

}  // namespace kvdepot
