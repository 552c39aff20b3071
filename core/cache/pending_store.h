#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/basics.h"
#include "core/cache/attachment.h"
#include "core/cache/transfer_spec.h"
#include "core/index/prefix_index.h"
#include "core/pipeline/loader.h"
#include "core/pipeline/write_behind.h"

namespace kvdepot {

// A store from its start to its commit: the room for each family's new chunks. Destroying it
// uncommitted gives the room back. Must not outlive the attachment.
class PendingStore : Immovable {
 public:
  // Adds to `plan` what is to be copied. `spec` must have been checked.
  PendingStore(PrefixIndex& index, Loader& loader, const Attachment& attachment,
               const TransferSpec& spec, Plan& plan);

  // From the first token that is copied to the last.
  TokenRange copied() const { return copied_; }
  // These two count each family's.
  uint64_t fresh_tokens() const;
  uint64_t dropped_tokens() const;

  struct Committed {
    uint64_t stored_tokens = 0;
    // Of chunks whose start could not be read from a lower tier.
    uint64_t dropped_tokens = 0;
    // The prompt's leading tokens that the cache now holds for this worker.
    uint32_t held_tokens = 0;
  };
  // Once, after the plan is done.
  Committed Commit(WriteBehind& write_behind);

 private:
  struct Share {
    Reservation reservation;
    uint32_t first_token;
    std::unique_ptr<Loader::Load> seed_load = {};
  };

  PrefixIndex::Wanted WantedOf(uint32_t number, const TransferSpec& spec) const;

  PrefixIndex& index_;
  const Attachment& attachment_;
  const KeyChain chain_;
  TokenRange copied_;
  std::vector<Share> shares_;  // one for each family
};

}  // namespace kvdepot
