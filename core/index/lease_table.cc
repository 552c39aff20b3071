#include "core/index/lease_table.h"

#include "core/base/process.h"

namespace kvdepot {

LeaseTable::Owner::~Owner() {
  const std::lock_guard lock(table_.mutex_);
  while (!leases_.empty()) table_.Erase(*leases_.begin());
}

LeaseTable::LeaseTable()
    : expiries_("expire leases", mutex_, [this](uint64_t id) {
        ++expired_leases_;
        Erase(id);
      }) {}

uint64_t LeaseTable::Grant(Owner& owner, std::shared_ptr<const void> held, Duration lifetime) {
  const uint64_t id = RandomId();
  const Deadline expiry = Clock::now() + lifetime;
  const std::lock_guard lock(mutex_);
  leases_.emplace(id, Lease{.held = std::move(held), .owner = &owner, .expiry = expiry});
  expiries_.Add(expiry, id);
  owner.leases_.insert(id);
  return id;
}

void LeaseTable::Release(uint64_t id) {
  const std::lock_guard lock(mutex_);
  Erase(id);
}

LeaseTable::Usage LeaseTable::usage() const {
  const std::lock_guard lock(mutex_);
  return {.leases = leases_.size(), .expired_leases = expired_leases_};
}

void LeaseTable::Erase(uint64_t id) {
  const auto lease = leases_.find(id);
  if (lease == leases_.end()) return;
  expiries_.Remove(lease->second.expiry, id);
  lease->second.owner->leases_.erase(id);
  leases_.erase(lease);
}

}  // namespace kvdepot
