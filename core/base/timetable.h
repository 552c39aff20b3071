#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "core/base/basics.h"

namespace kvdepot {

// Calls back, on a thread of its own, when the time of an entry has come. Sleeps until then.
//
// It works under its owner's lock: Add() and Remove() need that, and the callback has it.
class Timetable : Immovable {
 public:
  // `due` must remove the entry.
  Timetable(const char* thread_name, std::mutex& mutex, std::function<void(uint64_t id)> due);

  void Add(Deadline time, uint64_t id);
  void Remove(Deadline time, uint64_t id) { entries_.erase({time, id}); }

 private:
  void Run(const std::stop_token& stop);

  std::mutex& mutex_;
  const std::function<void(uint64_t)> due_;
  std::condition_variable_any sooner_;
  std::set<std::pair<Deadline, uint64_t>> entries_;
  Deadline alarm_ = Deadline::max();  // when the thread wakes by itself
  std::jthread thread_;
};

}  // namespace kvdepot
