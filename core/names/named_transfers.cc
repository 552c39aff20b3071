// The stores and retrieves of Sequences.

#include <algorithm>

#include "core/base/status.h"
#include "core/names/sequences.h"

namespace kvdepot {

// Where a store in progress stands. The name may be released or replaced meanwhile.
struct Sequences::Storing {
  uint64_t record = 0;
  std::weak_ptr<Sequence> sequence = {};
  std::list<Sequence::Share>::iterator share = {};
  std::shared_ptr<std::atomic<Plan::Fate>> fate =
      std::make_shared<std::atomic<Plan::Fate>>(Plan::Fate::kOpen);
};

absl::StatusOr<Transfer> Sequences::PlanStore(const Attachment& attachment,
                                              const TransferSpec& spec, const Name& name) {
  // Or it could pin a longer chunk, which only the tokens past its end would find.
  TransferSpec exact = spec;
  exact.prompt.tokens = spec.prompt.tokens.first(spec.prompt.wanted_tokens());
  auto owned = std::make_unique<PendingStore>(cache_.index(), attachment, exact);
  const PendingStore& store = *owned;
  const auto storing = std::make_shared<Storing>();
  PinBudget::Footprint footprint = name.pinned() ? store.Footprint() : PinBudget::Footprint();

  const std::lock_guard lock(mutex_);
  Sequence sequence = Sequence::Of(store.chain(), spec.prompt);
  Sequence::Share& share = sequence.shares.emplace_back(
      Sequence::Share{.space = attachment.key_space(), .fate = storing->fate});
  storing->share = sequence.shares.begin();
  // Before anything is evicted for it.
  KVDEPOT_ASSIGN_OR_RETURN(share.pin, Take(name, std::move(footprint)));
  Transfer transfer = cache_.PlanStore(
      attachment, spec, std::move(owned),
      [this, storing](std::optional<Hold> held) { EndStore(*storing, std::move(held)); });
  if (name.pinned() && store.short_of_room()) {
    ++refused_;
    return absl::ResourceExhaustedError("too much of the host pool is in use");
  }
  if (name.pinned()) share.preview = store.MakePreview();
  if (share.preview) transfer.wake_readers = &wake_;

  KVDEPOT_ASSIGN_OR_RETURN(
      const Record* record,
      Assign({.space = attachment.key_space(), .name = name, .owner = attachment.worker()},
             std::move(sequence)));
  storing->record = record->number;
  storing->sequence = record->versions.back();
  return transfer;
}

void Sequences::EndStore(Storing& storing, std::optional<Hold> held) {
  std::unique_lock lock(mutex_);
  *storing.fate = held ? Plan::Fate::kCommitted : Plan::Fate::kAbandoned;
  if (const std::shared_ptr<Sequence> sequence = storing.sequence.lock()) {
    Record& record = *table_.Find(storing.record);
    Sequence::Share& share = *storing.share;
    if (held) {
      share.whole = record.name.pinned() && sequence->IsAllIn(*held, share.space);
      // The budget was taken at the start.
      if (record.name.pinned()) share.pin = budget_.Overdraw(*std::move(held));
      share.fate = nullptr;
      share.preview = std::nullopt;
      sequence->shares.splice(sequence->shares.end(), sequence->shares, storing.share);
      Confirm(record, *sequence, share.space.shard);
    } else {
      sequence->shares.erase(storing.share);
      if (sequence->shares.empty()) std::erase(record.versions, sequence);
      record.versions.empty() ? table_.Erase(record) : table_.Touch(record);
    }
  }
  changed_.notify_all();
  lock.unlock();
  wake_();
}

absl::StatusOr<Transfer> Sequences::PlanRetrieve(const Attachment& attachment,
                                                 const TransferSpec& spec, const Name& name) {
  const KeySpace& space = attachment.key_space();
  const KeyChain asked(space, spec.prompt);
  std::unique_lock lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(Record* const record, Find(space, name));
  table_.Touch(*record, name.ttl);
  const Sequence& sequence = record->sequence();
  const KeyChain chain = sequence.chain.Limited(sequence.CommonTokens(asked));
  const Sequence::Share* store = sequence.StoreOf(space);
  // A window or a state is there only for the end of the store.
  const bool from_store = store != nullptr && store->preview &&
                          (chain.wanted_tokens() >= store->preview->tokens || space.all_prefix());
  const std::optional<Preview> preview = from_store ? store->preview : std::nullopt;
  const auto fate = from_store ? store->fate : nullptr;
  lock.unlock();

  Transfer transfer = cache_.PlanRetrieve(attachment, spec, chain, preview ? &*preview : nullptr);
  transfer.plan.EndAfter(fate);
  return transfer;
}

}  // namespace kvdepot
