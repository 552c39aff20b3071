#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/basics.h"
#include "core/pool/host_pool.h"
#include "core/tier/tiers.h"
#include "core/transfer/feed.h"

namespace kvdepot {

// Feeds retrieves with the chunks that got no room in the host pool, through its staging pages.
//
// A slice is given pages only when all those before it have some and its step is released. It will
// then be copied whatever else happens, so retrieves can share the pages without waiting on each
// other for good. Each tier has its own share of them, which is all that it can hang on to.
//
// Thread-safe. Takes the host pool's lock and the read queues' under its own.
class Stager : Immovable {
 public:
  // `wake` is called, with no lock held, when a feed has failed for want of a tier.
  Stager(HostPool& pool, Tiers& tiers, std::function<void()> wake);

  // A feed whose parts are the first pool of each of `chunks`, then the second, and so on. They
  // must have as many pools and layers as each other, and fit the staging pages.
  std::shared_ptr<Feed> Open(std::vector<Saved> chunks);

  // Gives back all that `feed` holds. Nothing may be copying from it.
  void Close(Feed& feed);

 private:
  class Stream;

  // Stages slices, a stream after a stream, until none can take one.
  void Pump(std::unique_lock<std::mutex> lock);

  HostPool& pool_;
  Tiers& tiers_;
  const std::function<void()> wake_;

  std::mutex mutex_;                            // guards the streams too
  std::list<std::shared_ptr<Stream>> streams_;  // the next in turn first
  absl::flat_hash_map<const Tier*, uint64_t> free_pages_;
};

}  // namespace kvdepot
