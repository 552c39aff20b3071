#include "core/cache/depot.h"

#include "core/base/status.h"

namespace kvdepot {

Depot::Depot(std::unique_ptr<HostPool> pool, TierOptions tiers, DeviceOpener open_device)
    : pool_(std::move(pool)),
      cache_(*pool_, std::move(tiers), [this] { ReviewTransfers(); }),
      open_device_(std::move(open_device)) {}

absl::StatusOr<std::shared_ptr<Attachment>> Depot::Attach(AttachSpec spec) {
  KVDEPOT_ASSIGN_OR_RETURN(Mover* const mover, MoverOf(spec.device));
  KVDEPOT_ASSIGN_OR_RETURN(auto attachment, Attachment::Open(std::move(spec), *mover));
  const std::lock_guard lock(mutex_);
  attachments_.emplace(attachment->id(), attachment);
  return attachment;
}

void Depot::Detach(Attachment& attachment) {
  attachment.Close();
  const std::lock_guard lock(mutex_);
  attachments_.erase(attachment.id());
}

std::shared_ptr<Attachment> Depot::Find(uint64_t attachment) const {
  const std::lock_guard lock(mutex_);
  const auto found = attachments_.find(attachment);
  return found == attachments_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Attachment>> Depot::attachments() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Attachment>> all;
  all.reserve(attachments_.size());
  for (const auto& [id, attachment] : attachments_) all.push_back(attachment);
  return all;
}

std::vector<Device::Info> Depot::devices() const {
  const std::lock_guard lock(mutex_);
  std::vector<Device::Info> all;
  all.reserve(movers_.size());
  for (const auto& [name, mover] : movers_) all.push_back(mover->device().info());
  return all;
}

absl::StatusOr<Mover*> Depot::MoverOf(const std::string& device) {
  if (Mover* mover = FindMover(device)) return mover;
  const std::lock_guard opening(opening_mutex_);
  if (Mover* mover = FindMover(device)) return mover;
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<Device> opened, open_device_(device, *pool_));
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<Mover> mover, Mover::Create(std::move(opened)));
  const std::lock_guard lock(mutex_);
  return movers_.emplace(device, std::move(mover)).first->second.get();
}

Mover* Depot::FindMover(const std::string& device) const {
  const std::lock_guard lock(mutex_);
  const auto found = movers_.find(device);
  return found == movers_.end() ? nullptr : found->second.get();
}

void Depot::ReviewTransfers() const {
  absl::InlinedVector<Mover*, 9> movers;
  std::unique_lock lock(mutex_);
  for (const auto& [name, mover] : movers_) movers.push_back(mover.get());
  lock.unlock();
  for (Mover* mover : movers) mover->Review();
}

}  // namespace kvdepot
