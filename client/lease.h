#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/fork_guard.h"
#include "core/base/basics.h"

namespace kvdepot::client {

class Link;

// A lookup's hit, kept from eviction so that the retrieve which follows finds it.
//
// It ends when a retrieve takes it over, when it is released or destroyed, when its time runs out,
// or when this client goes. Thread-safe.
class Lease : Immovable {
 public:
  Lease(uint32_t tokens, uint64_t id, std::weak_ptr<Link> link)
      : tokens_(tokens), id_(id), link_(std::move(link)), owned_(id != 0) {}
  ~Lease() { Release(); }

  // Leading tokens held.
  uint32_t tokens() const { return tokens_; }

  // For Request::lease in another process. 0 after a miss.
  uint64_t id() const { return id_; }

  void Release();

 private:
  friend class Cache;

  const uint32_t tokens_;
  const uint64_t id_;
  const std::weak_ptr<Link> link_;
  const ForkGuard guard_;
  std::atomic<bool> owned_;
};

}  // namespace kvdepot::client
