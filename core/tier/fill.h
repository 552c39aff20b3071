#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "core/pool/extent.h"
#include "core/tier/read_queue.h"
#include "core/tier/tier.h"

namespace kvdepot {

// The reads that bring one chunk from a lower tier into its extents, whose ready layers it raises.
//
// Everyone who wants the chunk queues all of its reads, and each is done for the first to reach it.
// So readers share the work, at the pace of the most urgent, and any of them may leave.
class Fill final : public ReadSink {
 public:
  enum class State : uint8_t { kReading, kDone, kFailed };

  Fill(Saved source, Extents extents);

  Tier& tier() const { return *source_.tier; }
  const ChunkShape& shape() const { return source_.chunk->shape(); }
  State state() const { return state_; }

  // True the first time.
  bool MarkPrefetched() { return !prefetched_.exchange(true); }

  uint64_t reads() const { return reads_.size(); }
  LayerRange LayersOf(uint64_t number) const { return reads_[number].layers; }

  std::optional<Order> Claim(uint64_t number) override;
  void Finish(uint64_t number, bool verified) override;
  void Fail() override;

 private:
  struct Read {
    LayerRange layers;
    // Guarded by the lock.
    bool claimed = false;
    bool done = false;
  };

  const Saved source_;
  const Extents extents_;
  std::vector<Read> reads_;  // by pool, then by layer
  std::atomic<State> state_ = State::kReading;
  std::atomic<bool> prefetched_ = false;
  std::mutex mutex_;
  uint64_t done_ = 0;
};

}  // namespace kvdepot
