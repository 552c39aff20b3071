#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "client/finder.h"
#include "client/host_page_allocator.h"
#include "client/transfer.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/layout/slots.h"
#include "cuda/worker.h"

namespace kvdepot::v1 {
class TransferRequest;
}  // namespace kvdepot::v1

namespace kvdepot::client {

struct Offer;

// What to copy. Nothing in it is used after the call that it is passed to.
struct Request {
  Prompt prompt;
  // One for each pool, or one for all.
  std::vector<Slots> slots;
  // Leading tokens whose slots are neither read nor written.
  uint32_t skip_tokens = 0;
  // A lease for the transfer to take over: one of this process, or the id of another's.
  std::variant<uint64_t, Lease*> lease = uint64_t{0};
  // As for Transfer::Release(). Start a layerwise store with 0.
  uint32_t released = kAllLayers;
  cuda::StreamHandle stream = 0;
  // A store gives the prompt this name: a handoff or a prefix whole, or not at all. A retrieve
  // copies what the name has in common with the prompt, also while that is being stored.
  std::optional<Name> name = {};
};

// A worker's KV memory, attached to the daemon. Its transfers keep it alive. Thread-safe.
class Cache : public Finder, public std::enable_shared_from_this<Cache>, Immovable {
 public:
  // Detaches.
  ~Cache();

  // The steps of a transfer: by default, the layers of the deepest pool.
  uint32_t layers() const { return layers_; }
  const Offer& offer() const { return *offer_; }
  bool on_gpu() const { return watcher_ != nullptr; }

  // Both return at once. They fail only on bad arguments, and then before anything is copied.
  absl::StatusOr<std::shared_ptr<Transfer>> Store(const Request& request) {
    return Start(Direction::kStore, request);
  }
  absl::StatusOr<std::shared_ptr<Transfer>> Retrieve(const Request& request) {
    return Start(Direction::kRetrieve, request);
  }
  absl::StatusOr<std::shared_ptr<Transfer>> Start(Direction direction, const Request& request);

  // The pages of AttachOptions::host_pages, and the tokens in each.
  HostPageAllocator& host_pages() { return host_pages_; }
  uint32_t page_size() const;

  // A store is a writeback to host pages, and a retrieve a load from them, once the work now on
  // `stream` has finished. Its result counts pages: all of them, or none if it has failed.
  absl::StatusOr<std::shared_ptr<Transfer>> CopyPages(Direction direction, const PageCopy& copy,
                                                      cuda::StreamHandle stream = 0);

  // Cancels the transfers in flight. OK once the daemon has unmapped the memory, which may then be
  // freed. After DeadlineExceeded it may not; call this again.
  absl::Status Detach();

 private:
  friend class Client;
  friend class Transfer;

  Cache(std::shared_ptr<Connection> connection, std::unique_ptr<Offer> offer,
        std::unique_ptr<cuda::StreamWatcher> watcher, std::shared_ptr<void> memory_owner);

  absl::Status CheckUsable() const;
  // `lease` passes to the transfer if the start is sent.
  absl::StatusOr<std::shared_ptr<Transfer>> Send(Direction direction, v1::TransferRequest& message,
                                                 uint32_t released, cuda::StreamHandle stream,
                                                 Lease* lease);

  const std::unique_ptr<Offer> offer_;
  const std::unique_ptr<cuda::StreamWatcher> watcher_;
  const uint32_t layers_;
  HostPageAllocator host_pages_;
  std::atomic<bool> detached_ = false;
  std::mutex detach_mutex_;
  std::shared_ptr<void> memory_owner_;  // guarded by detach_mutex_
};

}  // namespace kvdepot::client
