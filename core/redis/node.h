#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "core/base/basics.h"
#include "core/redis/address.h"
#include "core/redis/connection.h"

namespace kvdepot::redis {

// One server: its idle connections, and its circuit breaker. Thread-safe.
class Node : Immovable {
 public:
  enum class State : uint8_t {
    kUp,
    // It keeps answering lookups late. It gets no more of them, and no writes; reads go on.
    kSlow,
    kDown,
  };

  explicit Node(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  const Endpoint& endpoint() const { return endpoint_; }
  State state() const { return state_; }

  // Null if it has none.
  std::unique_ptr<Connection> TakeIdle() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<Connection> connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  void PutIdle(std::unique_ptr<Connection> connection) {
    const std::lock_guard lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
  }

  void CloseIdle() {
    const std::lock_guard lock(mutex_);
    idle_.clear();
  }

  // These three return whether the state has changed.
  bool NoteDown() { return state_.exchange(State::kDown) != State::kDown; }
  bool NoteUp() {
    late_ = 0;
    return state_.exchange(State::kUp) != State::kUp;
  }
  bool NoteLookup(bool late) {
    if (!late) late_ = 0;
    State up = State::kUp;
    return late && ++late_ >= kLateInARow && state_.compare_exchange_strong(up, State::kSlow);
  }

 private:
  static constexpr size_t kMostIdle = 24;
  static constexpr uint32_t kLateInARow = 3;

  const Endpoint endpoint_;
  std::atomic<State> state_ = State::kUp;
  std::atomic<uint32_t> late_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace kvdepot::redis
