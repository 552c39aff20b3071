#include "core/index/lease_table.h"

#include "core/base/process.h"

namespace kvdepot {

LeaseTable::Owner::~Owner() {
  const std::lock_guard lock(table_.mutex_);
  while (!leases_.empty()) table_.Erase(*leases_.begin());
}

LeaseTable::LeaseTable() : expirer_([this](const std::stop_token& stop) { Expire(stop); }) {}

uint64_t LeaseTable::Grant(Owner& owner, std::shared_ptr<const void> held, Duration lifetime) {
  const uint64_t id = RandomId();
  const Deadline expiry = Clock::now() + lifetime;
  const std::lock_guard lock(mutex_);
  leases_.emplace(id, Lease{.held = std::move(held), .owner = &owner, .expiry = expiry});
  by_expiry_.emplace(expiry, id);
  owner.leases_.insert(id);
  if (expiry < alarm_) {
    alarm_ = expiry;
    sooner_expiry_.notify_one();
  }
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

void LeaseTable::Expire(const std::stop_token& stop) {
  NameThisThread("expire leases");
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    for (; !by_expiry_.empty() && by_expiry_.begin()->first <= Clock::now(); ++expired_leases_) {
      Erase(by_expiry_.begin()->second);
    }
    const Deadline alarm = alarm_ =
        by_expiry_.empty() ? Deadline::max() : by_expiry_.begin()->first;
    sooner_expiry_.wait_until(lock, stop, alarm, [&] { return alarm_ < alarm; });
  }
}

void LeaseTable::Erase(uint64_t id) {
  const auto lease = leases_.find(id);
  if (lease == leases_.end()) return;
  by_expiry_.erase({lease->second.expiry, id});
  lease->second.owner->leases_.erase(id);
  leases_.erase(lease);
}

}  // namespace kvdepot
