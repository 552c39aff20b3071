#pragma once

#include <cstdint>
#include <memory>

#include "core/cache/attachment.h"
#include "core/policy/policy.h"
#include "core/simulation/recorder.h"
#include "core/tier/tiers.h"

namespace kvdepot {

struct PolicyOptions {
  bool lru = false;
  // Null to record nothing.
  std::unique_ptr<Recorder> recorder = nullptr;
};

// Shows clients' calls to the policy, and the requests among them to the recorder. Thread-safe.
class Observer : Immovable {
 public:
  Observer(PolicyOptions options, const HostPool& pool, const TierOptions& tiers);

  // As in Policy.
  Advice NoteLookup(const KeySpace& space, const KeyChain& chain);
  Advice NoteRetrieve(const Attachment& attachment, const KeyChain& chain);
  Advice NoteStore(const Attachment& attachment, const KeyChain& chain, uint32_t tokens);

  Policy& policy() { return policy_; }
  const Policy& policy() const { return policy_; }

 private:
  Caller CallerOf(const Attachment& attachment) const;
  Advice Recorded(const KeyChain& chain, Advice advice);

  Policy policy_;
  // It stands for all lower tiers. Null if there is none.
  const LocalBackend* const lower_;
  const std::unique_ptr<Recorder> recorder_;
};

}  // namespace kvdepot
