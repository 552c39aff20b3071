#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <vector>

#include "core/base/basics.h"
#include "core/base/patience.h"
#include "core/keys/key.h"

namespace kvdepot {

// Says that a tier now has a chunk, or no longer has it.
struct ChunkEvent {
  enum class Tier : uint8_t { kHost, kDisk };
  Key key;
  Tier tier;
  bool held;
};

// Hands each event to all who listen. With none, an event costs one load.
//
// Thread-safe. Takes no other lock.
class ChunkEvents : Immovable {
 public:
  // What a listener may fall behind by.
  static constexpr size_t kMostWaiting = size_t{1} << 16;

  struct News {
    std::vector<ChunkEvent> events;
    // Some that came before these are missing.
    bool lost = false;
  };

  // Hears all that happens while it exists.
  class Listener : Immovable {
   public:
    explicit Listener(ChunkEvents& source);
    ~Listener();

    // What has happened since the last call. Waits for anything to.
    News Take(const Patience& patience);

   private:
    ChunkEvents& source_;
    std::list<News>::iterator news_;
  };

  void Publish(const ChunkEvent& event);

 private:
  std::atomic<bool> heard_ = false;
  std::mutex mutex_;
  std::condition_variable published_;
  std::list<News> waiting_;  // one for each listener
};

}  // namespace kvdepot
