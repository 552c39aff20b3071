#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/base/basics.h"
#include "core/index/prefix_index.h"
#include "core/pipeline/stager.h"
#include "core/tier/tiers.h"

namespace kvdepot {

// Starts the reads that held chunks need. Thread-safe.
class Loader : Immovable {
 public:
  // Reads under way. Destroying it ends those that nobody else wants.
  class Load : Immovable {
   public:
    explicit Load(Loader& loader) : loader_(loader) {}
    ~Load();

    // Null unless some of the chunks are staged.
    const std::shared_ptr<Feed>& feed() const { return feed_; }

   private:
    friend class Loader;
    Loader& loader_;
    std::shared_ptr<Feed> feed_;
  };

  // `wake` makes the transfers look at their extents and feeds again.
  Loader(HostPool& pool, Tiers& tiers, std::function<void()> wake)
      : tiers_(tiers), wake_(std::move(wake)), stager_(pool, tiers, wake_) {}

  // Reads those of `entries` that have a fill, layer 0 of them all first. Null if none has.
  std::unique_ptr<Load> ReadAhead(std::span<const Hold::Entry> entries);

  // The same for a transfer that waits for them, which is also fed those with no room in the pool:
  // a family after a family, and within each a pool after a pool. `families` must outlive the load.
  std::unique_ptr<Load> ReadNow(std::span<const Hold::Entry> entries,
                                std::span<const Family> families, const Device& device);

  // ReadAhead() that keeps `hold` until the reads have ended.
  void Prefetch(Hold hold);

  // To be called when reads have finished or failed.
  void NoteReads();

  // As in Stager.
  void Stop() { stager_.Stop(); }

 private:
  struct Prefetching {
    Hold hold;
    std::unique_ptr<Load> load;
    size_t ended = 0;  // leading entries
  };

  std::unique_ptr<Load> Queue(std::span<const Hold::Entry> entries,
                              std::span<const Family> families, ReadQueue::Urgency urgency);
  void EndPrefetches();

  Tiers& tiers_;
  const std::function<void()> wake_;
  Stager stager_;
  std::mutex mutex_;                   // no other is taken under it
  std::list<Prefetching> prefetches_;  // in the order in which they are read, and let go
};

}  // namespace kvdepot
