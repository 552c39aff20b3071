// The reference workload. docs/performance.md says what it is and how it is timed.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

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

  // Medians over the rounds.
  struct CopyTimes {
    uint64_t bytes = 0;
    double seconds = 0;
    double ceiling_seconds = 0;
    double first_layer_seconds = 0;  // of a retrieve
  };
  struct LookupTimes {
    double seconds = 0;          // for each request, one a call
    double batched_seconds = 0;  // for each request, all in one call
    double empty_seconds = 0;    // an empty round trip on the same stream
  };

  static absl::StatusOr<Workload> Attach(const client::Client& client, BenchMemory& memory,
                                         uint32_t layers, bool save_unfull_chunk, bool paged);

  // An untimed round on disjoint slots, which checks every byte of the memory.
  absl::Status Verify();

  absl::StatusOr<CopyTimes> TimeCopies(Direction direction, int rounds);
  absl::StatusOr<LookupTimes> TimeLookups(int rounds);

 private:
  struct Request {
    std::vector<uint32_t> tokens;
    std::vector<uint32_t> slots;
  };

  Workload(std::shared_ptr<client::Cache> cache, BenchMemory& memory, uint32_t kept_tokens,
           bool paged);

  // Fresh tokens, and slots drawn for each request alone or shared out among them.
  std::vector<Request> Draw(uint32_t count, bool disjoint);
  absl::Status Store(const std::vector<Request>& requests);
  // Returns when the first layer of all of them was in place.
  absl::StatusOr<Clock::time_point> Retrieve(const std::vector<Request>& requests);
  absl::Status CheckHeld(uint32_t tokens) const;

  std::shared_ptr<client::Cache> cache_;
  BenchMemory* memory_;
  uint32_t kept_tokens_;  // of each prompt
  bool paged_;
  std::mt19937 random_;
};

}  // namespace kvdepot::cli
