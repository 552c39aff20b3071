// The reference workload. docs/performance.md says what it is and how it is timed.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/bench_memory.h"
#include "client/client.h"

namespace kvdepot::cli {

class Workload {
 public:
  static constexpr uint32_t kBlocks = 1000;
  static constexpr uint32_t kBlockSize = 16;
  static constexpr uint32_t kHeads = 8;
  static constexpr uint32_t kHeadSize = 128;
  static constexpr uint32_t kChunkSize = 256;
  static constexpr uint32_t kPromptTokens = 2000;
  static constexpr uint32_t kCopyRequests = 4;
  static constexpr uint32_t kLookupRequests = 8;
  static constexpr const char* kModel = "kvdepot-bench";

  static constexpr uint64_t kRowBytes = uint64_t{kHeads} * kHeadSize * 2;
  // Per layer.
  static constexpr uint64_t kTokenBytes = 2 * kRowBytes;
  static constexpr uint64_t kMemoryBytes = kTokenBytes * kBlocks * kBlockSize;
  static constexpr uint64_t kCopyCacheBytes = 48 * kMiB;
  static constexpr uint64_t kLookupCacheBytes = 96 * kMiB;

  struct Options {
    uint32_t layers = 0;
    bool save_unfull_chunk = true;
    bool paged = true;
    // A store ends only when it is synced.
    bool on_disk = false;
  };

  // Medians over the rounds.
  struct CopyTimes {
    uint64_t bytes = 0;
    double seconds = 0;
    // Each is 0 if it was not measured.
    double ceiling_seconds = 0;
    double first_layer_seconds = 0;   // of a retrieve
    double write_behind_seconds = 0;  // of a store to disk, from its first commit on
  };
  struct LookupTimes {
    double seconds = 0;          // for each request, one a call
    double batched_seconds = 0;  // for each request, all in one call
    double empty_seconds = 0;    // an empty round trip on the same stream
  };

  static absl::StatusOr<Workload> Attach(const client::Client& client, BenchMemory& memory,
                                         Options options);

  bool saves_unfull_chunk() const { return options_.save_unfull_chunk; }
  bool paged() const { return options_.paged; }

  // An untimed round on disjoint slots, which checks every byte of the memory.
  absl::Status Verify();

  // `ceiling` gives the seconds that so many bytes take at best. It runs before each round.
  absl::StatusOr<CopyTimes> TimeCopies(Direction direction, int rounds,
                                       absl::FunctionRef<absl::StatusOr<double>(uint64_t)> ceiling);
  // From the host tier, while as much is written behind. The ceiling is the same with no writes.
  absl::StatusOr<CopyTimes> TimeRetrievesDuringWrites(int rounds);
  absl::StatusOr<LookupTimes> TimeLookups(int rounds);

 private:
  struct Request {
    std::vector<uint32_t> tokens;
    std::vector<uint32_t> slots;
  };

  Workload(client::Client client, std::shared_ptr<client::Cache> cache, BenchMemory& memory,
           Options options);

  uint64_t RoundBytes() const;
  std::span<uint64_t> Words() const;
  absl::Status WritePattern();

  // Fresh tokens, and slots drawn for each request alone or shared out among them.
  std::vector<Request> Draw(uint32_t count, bool disjoint);
  // Returns when the first of them was about to be committed.
  absl::StatusOr<Clock::time_point> StoreInHost(const std::vector<Request>& requests);
  // The same, and on to the disk if there is one.
  absl::StatusOr<Clock::time_point> Store(const std::vector<Request>& requests);
  // Returns when the first layer of all of them was in place.
  absl::StatusOr<Clock::time_point> Retrieve(const std::vector<Request>& requests);
  absl::Status CheckHeld(uint32_t tokens) const;
  absl::Status CheckAllCameFromDisk() const;

  client::Client client_;
  std::shared_ptr<client::Cache> cache_;
  BenchMemory* memory_;
  uint32_t kept_tokens_;  // of each prompt
  Options options_;
  std::mt19937 random_;
};

}  // namespace kvdepot::cli
