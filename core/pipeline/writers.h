#pragma once

#include <span>

#include "core/pipeline/courtesy.h"
#include "core/pipeline/write_behind.h"

namespace kvdepot {

// The write-behind to the disks and that to the shared tier, as one. Each has its own queue and
// threads, so neither waits for the other. The calls are WriteBehind's.
class Writers : Immovable {
 public:
  Writers(const HostPool& pool, PrefixIndex& index, Tiers& tiers)
      : local_(pool, index, tiers, Level::kLocal, courtesy_),
        shared_(pool, index, tiers, Level::kShared, courtesy_) {}

  Courtesy& courtesy() { return courtesy_; }
  const WriteBehind& local() const { return local_; }
  const WriteBehind& shared() const { return shared_; }
  uint64_t queued_chunks() const {
    return local_.usage().queued_chunks + shared_.usage().queued_chunks;
  }

  void Add(std::span<const Hold::Entry> entries, const Family& family) {
    for (WriteBehind* writer : {&local_, &shared_}) writer->Add(entries, family);
  }
  bool Await(const Patience& patience) { return local_.Await(patience) && shared_.Await(patience); }
  void Close() {
    for (WriteBehind* writer : {&local_, &shared_}) writer->Close();
  }
  void NoteHealth() {
    for (WriteBehind* writer : {&local_, &shared_}) writer->NoteHealth();
  }
  void Stop() {
    for (WriteBehind* writer : {&local_, &shared_}) writer->Stop();
  }

 private:
  Courtesy courtesy_;
  WriteBehind local_;
  WriteBehind shared_;
};

}  // namespace kvdepot
