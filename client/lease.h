#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/fork_guard.h"
#include "client/hit.h"
#include "core/base/basics.h"

namespace kvdepot::client {

class Link;

// A lookup's hit, kept from eviction so that the retrieve which follows finds it.
//
// It ends when a retrieve takes it over, when it is released or destroyed, when its time runs out,
// or when this client goes. Thread-safe.
class Lease : Immovable {
 public:
  Lease(Hit hit, uint64_t id, std::weak_ptr<Link> link)
      : hit_(hit), id_(id), link_(std::move(link)), owned_(id != 0) {}
  ~Lease() { Release(); }

  // Leading tokens held.
  uint32_t tokens() const { return hit_.tokens; }
  // Where they were when it was taken. What was on disk is being read since.
  const Hit& hit() const { return hit_; }

  // For Request::lease in another process. 0 after a miss.
  uint64_t id() const { return id_; }

  void Release();

 private:
  friend class Cache;

  const Hit hit_;
  const uint64_t id_;
  const std::weak_ptr<Link> link_;
  const ForkGuard guard_;
  std::atomic<bool> owned_;
};

}  // namespace kvdepot::client
