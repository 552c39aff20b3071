#include "client/cache.h"

#include <new>

#include "client/connection.h"
#include "client/offer.h"
#include "client/session.h"
#include "client/wire.h"
#include "core/base/status.h"

namespace kvdepot::client {

Cache::Cache(std::shared_ptr<Connection> connection, std::unique_ptr<Offer> offer,
             std::unique_ptr<cuda::StreamWatcher> watcher, std::shared_ptr<void> memory_owner)
    : Finder(std::move(connection), offer->key_space.Serialize()),
      offer_(std::move(offer)),
      watcher_(std::move(watcher)),
      layers_(CountSteps(offer_->pools)),
      host_pages_(offer_->attach.host_pages()),
      memory_owner_(std::move(memory_owner)) {}

Cache::~Cache() {
  if (Detach().ok() || !on_gpu()) return;
  // An allocator would hand the memory out again while the daemon may still write to it.
  connection_->Warn("the daemon is stalled with KV memory mapped, so that memory is not freed");
  new (std::nothrow) std::shared_ptr<void>(std::move(memory_owner_));
}

absl::StatusOr<std::shared_ptr<Transfer>> Cache::Start(Direction direction,
                                                       const Request& request) {
  KVDEPOT_RETURN_IF_ERROR(CheckUsable());
  KVDEPOT_RETURN_IF_ERROR(request.prompt.Check());
  KVDEPOT_RETURN_IF_ERROR(
      CheckSlots(request.slots, offer_->pools, request.prompt, request.skip_tokens));

  v1::TransferRequest message;
  v1::Start& start = *message.mutable_start();
  ToWire(request.prompt, *start.mutable_prompt());
  for (const Slots& slots : request.slots) {
    v1::Slots& wire = *start.add_slots();
    ToWire(slots.values(),
           slots.per_block() ? *wire.mutable_block_ids() : *wire.mutable_slot_mapping());
  }
  start.set_skip_tokens(request.skip_tokens);
  Lease* const* own_lease = std::get_if<Lease*>(&request.lease);
  start.set_lease(own_lease != nullptr ? (*own_lease)->id() : std::get<uint64_t>(request.lease));
  if (request.name) KVDEPOT_RETURN_IF_ERROR(ToWire(*request.name, *start.mutable_name()));
  return Send(direction, message, request.released, request.stream,
              own_lease != nullptr ? *own_lease : nullptr);
}

uint32_t Cache::page_size() const { return offer_->pools.front().block_size(); }

absl::StatusOr<std::shared_ptr<Transfer>> Cache::CopyPages(Direction direction,
                                                           const PageCopy& copy,
                                                           cuda::StreamHandle stream) {
  KVDEPOT_RETURN_IF_ERROR(CheckUsable());
  if (host_pages_.count() == 0) return InvalidArgument("it was attached with no host_pages");
  KVDEPOT_RETURN_IF_ERROR(
      host_pages_.Check(copy.pages, direction == Direction::kStore ? "dst" : "src"));
  KVDEPOT_RETURN_IF_ERROR(copy.Check(direction, offer_->pools, host_pages_.count()));
  v1::TransferRequest message;
  v1::PageCopy& wire = *message.mutable_start()->mutable_pages();
  ToWire(copy.blocks, *wire.mutable_blocks());
  ToWire<PageHandle>(host_pages_.NamesFor(direction, copy.pages), *wire.mutable_pages());
  if (copy.layer) wire.set_layer(*copy.layer);
  if (copy.block_quota) wire.set_block_quota(*copy.block_quota);
  return Send(direction, message, kAllLayers, stream, nullptr);
}

absl::Status Cache::CheckUsable() const {
  KVDEPOT_RETURN_IF_ERROR(connection_->CheckUsable());
  return detached_ ? FailedPrecondition("the cache is detached") : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Transfer>> Cache::Send(Direction direction,
                                                      v1::TransferRequest& message,
                                                      uint32_t released, cuda::StreamHandle stream,
                                                      Lease* lease) {
  v1::Start& start = *message.mutable_start();
  const std::shared_ptr<Session> session = connection_->GetSession(*offer_);
  const std::shared_ptr<CounterSlot> slot = session ? session->NewSlot() : nullptr;
  std::shared_ptr<Transfer> transfer =
      OwnInThisProcess(new Transfer(shared_from_this(), direction, slot, start.has_pages()));
  if (slot) {
    start.set_attachment(session->attachment());
    start.mutable_counters()->set_index(slot->index());
    start.mutable_counters()->set_serial(slot->serial());
  }
  KVDEPOT_RETURN_IF_ERROR(CheckSize(message, "tokens and slots"));
  KVDEPOT_RETURN_IF_ERROR(transfer->Release(released, stream));
  if (!slot) return transfer;
  if (!session->link().Start(direction, message).ok()) {
    slot->Withdraw();
  } else if (lease != nullptr) {
    lease->owned_ = false;
  }
  return transfer;
}

absl::Status Cache::Detach() {
  detached_ = true;
  KVDEPOT_RETURN_IF_ERROR(connection_->Remove(*offer_));
  std::shared_ptr<void> let_go;  // after the lock, since it may run any code
  const std::lock_guard lock(detach_mutex_);
  let_go = std::move(memory_owner_);
  offer_->buffers.clear();
  return absl::OkStatus();
}

}  // namespace kvdepot::client
