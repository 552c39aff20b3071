#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/base/basics.h"
#include "core/cache/attachment.h"
#include "core/index/lease_table.h"
#include "core/index/prefix_index.h"
#include "core/keys/identity.h"
#include "core/keys/prompt.h"
#include "core/layout/slots.h"

namespace kvdepot {

// What a worker asks to have copied.
struct TransferSpec {
  Direction direction;
  Prompt prompt;
  // One for each pool, or one for all.
  std::vector<Slots> slots;
  // Leading tokens whose slots are neither read nor written.
  uint32_t skip_tokens = 0;
  // A lease that the transfer takes over, or 0.
  uint64_t lease = 0;
};

// Finds extents by the content of a prompt, and makes transfers of them. Thread-safe.
class PrefixCache : Immovable {
 public:
  struct Hit {
    uint32_t tokens = 0;
    uint64_t lease = 0;
  };

  // All but `index` and `leases` count from the start.
  struct Usage {
    PrefixIndex::Usage index;
    LeaseTable::Usage leases;
    uint64_t asked_tokens, hit_tokens;
    uint64_t stored_tokens, dropped_tokens, abandoned_tokens, retrieved_tokens;
    uint64_t stored_bytes, retrieved_bytes;
  };

  explicit PrefixCache(HostPool& pool) : index_(pool) {}

  // The leading tokens held. With a `lease_for` above zero, a hit is leased to `owner`.
  absl::StatusOr<Hit> Lookup(const KeySpace& space, const Prompt& prompt, LeaseTable::Owner& owner,
                             Duration lease_for);

  // Starts a transfer that `counters` pace. They are ended sooner or later whatever it returns;
  // after an error, at once and with nothing copied.
  absl::Status Start(Attachment& attachment, const TransferSpec& spec,
                     std::shared_ptr<TransferCounters> counters);

  // Forgets what one model, or every model, has stored or is storing. Returns the chunks dropped.
  uint64_t Clear(const std::optional<std::string>& model);

  LeaseTable& leases() { return leases_; }
  Usage usage() const;

 private:
  Transfer PlanStore(const Attachment& attachment, const TransferSpec& spec);
  Transfer PlanRetrieve(const Attachment& attachment, const TransferSpec& spec);

  PrefixIndex index_;
  LeaseTable leases_;
  std::atomic<uint64_t> asked_tokens_ = 0;
  std::atomic<uint64_t> hit_tokens_ = 0;
  std::atomic<uint64_t> stored_tokens_ = 0;
  std::atomic<uint64_t> dropped_tokens_ = 0;
  std::atomic<uint64_t> abandoned_tokens_ = 0;
  std::atomic<uint64_t> retrieved_tokens_ = 0;
  std::atomic<uint64_t> stored_bytes_ = 0;
  std::atomic<uint64_t> retrieved_bytes_ = 0;
};

}  // namespace kvdepot
