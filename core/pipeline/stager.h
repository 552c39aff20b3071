#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/basics.h"
#include "core/device/device.h"
#include "core/pool/host_pool.h"
#include "core/tier/tiers.h"
#include "core/transfer/feed.h"

namespace kvdepot {

// Feeds retrieves with the chunks that got no room in the host pool, through its staging pages.
//
// A slice is given pages only when all those before it have some and its step is released. It then
// needs no more to be copied, so retrieves can share the pages without waiting on each other for
// good. A tier or a device may hang with pages, so each tier has its own share, and a device gets
// at most half of that. A feed that still goes without for the tiers' timeout fails.
//
// Thread-safe. Takes the host pool's lock and the read queues' under its own.
class Stager : Immovable {
 public:
  // `wake` is called, with no lock held, when a feed has failed for want of a tier or of pages.
  Stager(HostPool& pool, Tiers& tiers, std::function<void()> wake);

  // One pool of one chunk, which must fit the staging pages.
  struct Part {
    Saved source;
    uint32_t pool;
    // Must last until the feed is closed.
    const PoolLayout* layout;
  };
  std::shared_ptr<Feed> Open(std::vector<Part> parts, const Device& device);

  // Gives back all that `feed` holds. Nothing may be copying from it.
  void Close(Feed& feed);

  // Ends the calls of `wake` that come from time passing.
  void Stop() { watchdog_ = {}; }

 private:
  class Stream;

  // Stages slices, a stream after a stream, until none can take one.
  void Pump(std::unique_lock<std::mutex> lock);
  void FailTheStarved(const std::stop_token& stop);

  HostPool& pool_;
  Tiers& tiers_;
  const std::function<void()> wake_;

  std::mutex mutex_;                            // guards the streams too
  std::list<std::shared_ptr<Stream>> streams_;  // the next in turn first
  const uint64_t share_pages_;
  absl::flat_hash_map<const Tier*, uint64_t> pages_of_tier_;
  absl::flat_hash_map<std::pair<const Tier*, const Device*>, uint64_t> pages_of_device_;
  std::condition_variable_any opened_;
  std::jthread watchdog_;
};

}  // namespace kvdepot
