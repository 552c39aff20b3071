#include "client/cli/workload.h"

#include <algorithm>
#include <numeric>

#include "core/base/status.h"

namespace kvdepot::cli {
namespace {

constexpr uint32_t kSlots = Workload::kBlocks * Workload::kBlockSize;

double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// The first sample is the warm-up.
double MedianAfterFirst(std::vector<double> samples) {
  samples.erase(samples.begin());
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

template <typename Work>
absl::Status Time(std::vector<double>& samples, Work work) {
  const Clock::time_point start = Clock::now();
  absl::Status status = work();
  samples.push_back(Seconds(Clock::now() - start));
  return status;
}

// Differs for every word of the memory, and is never 0.
uint64_t PatternAt(uint64_t word) { return (word + 1) * 0x9E3779B97F4A7C15; }

}  // namespace

absl::StatusOr<Workload> Workload::Attach(const client::Client& client, BenchMemory& memory,
                                          Options options) {
  const client::Tensor kv{.data = memory.data(),
                          .on_gpu = memory.on_gpu(),
                          .dtype = "bfloat16",
                          .element_bytes = 2,
                          .shape = {options.layers, 2, kBlocks, kBlockSize, kHeads, kHeadSize}};
  client::AttachOptions attach;
  attach.identity = {.model = kModel, .chunk_size = kChunkSize};
  attach.pools = {{.layout = "layer kv block token head dim", .layers = {{kv}}}};
  attach.save_unfull_chunk = options.save_unfull_chunk;
  KVDEPOT_ASSIGN_OR_RETURN(auto cache, client.Attach(std::move(attach)));
  return Workload(client, std::move(cache), memory, options);
}

Workload::Workload(client::Client client, std::shared_ptr<client::Cache> cache, BenchMemory& memory,
                   Options options)
    : client_(std::move(client)),
      cache_(std::move(cache)),
      memory_(&memory),
      kept_tokens_(options.save_unfull_chunk ? kPromptTokens
                                             : RoundDown(kPromptTokens, kChunkSize)),
      options_(options),
      random_(std::random_device()()) {}

uint64_t Workload::RoundBytes() const {
  return kTokenBytes * cache_->layers() * kept_tokens_ * kCopyRequests;
}

std::span<uint64_t> Workload::Words() const {
  return {reinterpret_cast<uint64_t*>(memory_->contents().data()),
          memory_->contents().size() / sizeof(uint64_t)};
}

absl::Status Workload::WritePattern() {
  const std::span<uint64_t> words = Words();
  for (size_t i = 0; i < words.size(); ++i) words[i] = PatternAt(i);
  return memory_->Sync(Direction::kRetrieve);
}

std::vector<Workload::Request> Workload::Draw(uint32_t count, bool disjoint) {
  const uint32_t unit = paged() ? kBlockSize : 1;
  std::vector<uint32_t> units(kSlots / unit);
  std::iota(units.begin(), units.end(), 0);
  std::vector<Request> requests(count);
  uint32_t used = 0;
  for (Request& request : requests) {
    if (!disjoint) used = 0;
    if (used == 0) std::ranges::shuffle(units, random_);
    for (uint32_t i = 0; i < kPromptTokens; ++i, ++used) {
      request.tokens.push_back(random_() % 128'000);
      request.slots.push_back((units[used / unit] * unit) + (used % unit));
    }
  }
  return requests;
}

absl::Status Workload::CheckHeld(uint32_t tokens) const {
  if (tokens == kept_tokens_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon held ", tokens, " of a request's ", kept_tokens_,
                   " tokens: it needs a larger --host-size, or no other workers"));
}

absl::StatusOr<Clock::time_point> Workload::StoreInHost(const std::vector<Request>& requests) {
  std::vector<std::shared_ptr<client::Transfer>> stores;
  for (const Request& request : requests) {
    KVDEPOT_ASSIGN_OR_RETURN(stores.emplace_back(),
                             cache_->Store({.prompt = {.tokens = request.tokens},
                                            .slots = {Slots::PerToken(request.slots)},
                                            .released = 0}));
  }
  for (uint32_t layer = 1; layer <= cache_->layers(); ++layer) {
    for (const auto& store : stores) KVDEPOT_RETURN_IF_ERROR(store->Release(layer));
  }
  KVDEPOT_RETURN_IF_ERROR(stores.front()->WaitForLayers(cache_->layers()).status());
  const Clock::time_point first_commit = Clock::now();
  for (const auto& store : stores) KVDEPOT_RETURN_IF_ERROR(store->Wait().status());
  return first_commit;
}

absl::StatusOr<Clock::time_point> Workload::Store(const std::vector<Request>& requests) {
  KVDEPOT_ASSIGN_OR_RETURN(const Clock::time_point first_commit, StoreInHost(requests));
  if (options_.on_disk) KVDEPOT_RETURN_IF_ERROR(client_.Flush());
  for (const Request& request : requests) {
    KVDEPOT_ASSIGN_OR_RETURN(const uint32_t held, cache_->Lookup({.tokens = request.tokens}));
    KVDEPOT_RETURN_IF_ERROR(CheckHeld(held));
  }
  return first_commit;
}

absl::StatusOr<Clock::time_point> Workload::Retrieve(const std::vector<Request>& requests) {
  std::vector<std::shared_ptr<client::Transfer>> retrieves;
  for (const Request& request : requests) {
    KVDEPOT_ASSIGN_OR_RETURN(retrieves.emplace_back(),
                             cache_->Retrieve({.prompt = {.tokens = request.tokens},
                                               .slots = {Slots::PerToken(request.slots)}}));
  }
  Clock::time_point first_layer;
  for (uint32_t layer = 1; layer <= cache_->layers(); ++layer) {
    for (const auto& one : retrieves) KVDEPOT_RETURN_IF_ERROR(one->WaitForLayers(layer).status());
    if (layer == 1) first_layer = Clock::now();
  }
  for (const auto& retrieve : retrieves) {
    KVDEPOT_ASSIGN_OR_RETURN(const client::Transfer::Result result, retrieve->Wait());
    KVDEPOT_RETURN_IF_ERROR(CheckHeld(result.copied.size()));
  }
  return first_layer;
}

absl::Status Workload::Verify() {
  constexpr uint64_t kRowWords = kRowBytes / sizeof(uint64_t);
  const std::span<uint64_t> words = Words();
  KVDEPOT_RETURN_IF_ERROR(WritePattern());
  const std::vector<Request> written = Draw(kCopyRequests, /*disjoint=*/true);
  KVDEPOT_RETURN_IF_ERROR(Store(written).status());

  std::vector<Request> read = Draw(kCopyRequests, /*disjoint=*/true);
  std::vector<uint32_t> source_of(kSlots, kSlots);
  for (uint32_t r = 0; r < kCopyRequests; ++r) {
    read[r].tokens = written[r].tokens;
    for (uint32_t i = 0; i < kept_tokens_; ++i) source_of[read[r].slots[i]] = written[r].slots[i];
  }
  std::ranges::fill(words, 0);
  KVDEPOT_RETURN_IF_ERROR(memory_->Sync(Direction::kRetrieve));
  KVDEPOT_RETURN_IF_ERROR(Retrieve(read).status());
  KVDEPOT_RETURN_IF_ERROR(memory_->Sync(Direction::kStore));

  for (uint64_t row = 0; row < words.size() / kRowWords; ++row) {
    const uint64_t slot = row % kSlots;
    const uint64_t source = (row - slot + source_of[slot]) * kRowWords;
    for (uint64_t i = 0; i < kRowWords; ++i) {
      if (words[(row * kRowWords) + i] != (source_of[slot] < kSlots ? PatternAt(source + i) : 0)) {
        return absl::DataLossError(
            absl::StrCat("wrong bytes in slot ", slot, " of layer ", row / kSlots / 2));
      }
    }
  }
  return WritePattern();  // some disks are faster with zeros
}

absl::StatusOr<Workload::CopyTimes> Workload::TimeCopies(
    Direction direction, int rounds, absl::FunctionRef<absl::StatusOr<double>(uint64_t)> ceiling) {
  const bool store = direction == Direction::kStore;
  std::vector<double> whole;
  std::vector<double> ceilings;
  std::vector<double> part;
  for (int round = 0; round <= rounds; ++round) {
    const std::vector<Request> requests = Draw(kCopyRequests, /*disjoint=*/false);
    if (!store) KVDEPOT_RETURN_IF_ERROR(Store(requests).status());
    KVDEPOT_ASSIGN_OR_RETURN(ceilings.emplace_back(), ceiling(RoundBytes()));
    const Clock::time_point start = Clock::now();
    KVDEPOT_ASSIGN_OR_RETURN(const Clock::time_point between,
                             store ? Store(requests) : Retrieve(requests));
    const Clock::time_point end = Clock::now();
    whole.push_back(Seconds(end - start));
    part.push_back(Seconds(store ? end - between : between - start));
  }
  if (options_.on_disk) KVDEPOT_RETURN_IF_ERROR(CheckAllCameFromDisk());
  return CopyTimes{.bytes = RoundBytes(),
                   .seconds = MedianAfterFirst(whole),
                   .ceiling_seconds = MedianAfterFirst(ceilings),
                   .first_layer_seconds = store ? 0 : MedianAfterFirst(part),
                   .write_behind_seconds = store && options_.on_disk ? MedianAfterFirst(part) : 0};
}

absl::Status Workload::CheckAllCameFromDisk() const {
  KVDEPOT_ASSIGN_OR_RETURN(const v1::StatusResponse status, client_.Status());
  if (status.totals().dropped_writes() == 0 &&
      status.disks(0).read_bytes() == status.totals().retrieved_bytes()) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError("not all went through the disk: " +
                                      status.disks(0).last_error());
}

absl::StatusOr<Workload::CopyTimes> Workload::TimeRetrievesDuringWrites(int rounds) {
  const std::vector<Request> requests = Draw(kCopyRequests, /*disjoint=*/false);
  KVDEPOT_RETURN_IF_ERROR(Store(requests).status());
  const auto retrieve = [&] { return Retrieve(requests).status(); };
  std::vector<double> quiet;
  std::vector<double> busy;
  for (int round = 0; round <= rounds; ++round) {
    KVDEPOT_RETURN_IF_ERROR(retrieve());  // so that both come straight after a copy
    KVDEPOT_RETURN_IF_ERROR(Time(quiet, retrieve));
    KVDEPOT_RETURN_IF_ERROR(StoreInHost(Draw(kCopyRequests, /*disjoint=*/false)).status());
    KVDEPOT_RETURN_IF_ERROR(Time(busy, retrieve));
    KVDEPOT_RETURN_IF_ERROR(client_.Flush());
  }
  return CopyTimes{.bytes = RoundBytes(),
                   .seconds = MedianAfterFirst(busy),
                   .ceiling_seconds = MedianAfterFirst(quiet)};
}

absl::StatusOr<Workload::LookupTimes> Workload::TimeLookups(int rounds) {
  // A round is far too short to be timed once.
  constexpr int kRepeats = 20;
  const std::vector<Request> requests = Draw(kLookupRequests, /*disjoint=*/false);
  KVDEPOT_RETURN_IF_ERROR(Store(requests).status());
  std::vector<Prompt> prompts;
  prompts.reserve(requests.size());
  for (const Request& request : requests) prompts.push_back({.tokens = request.tokens});

  std::vector<double> single;
  std::vector<double> batched;
  std::vector<double> empty;
  for (int round = 0; round <= rounds * kRepeats; ++round) {
    KVDEPOT_RETURN_IF_ERROR(Time(empty, [&]() -> absl::Status {
      for (size_t i = 0; i < prompts.size(); ++i) {
        KVDEPOT_RETURN_IF_ERROR(cache_->LookupBatch({}).status());
      }
      return absl::OkStatus();
    }));
    KVDEPOT_RETURN_IF_ERROR(Time(single, [&]() -> absl::Status {
      for (const Prompt& prompt : prompts) {
        KVDEPOT_ASSIGN_OR_RETURN(const uint32_t held, cache_->Lookup(prompt));
        KVDEPOT_RETURN_IF_ERROR(CheckHeld(held));
      }
      return absl::OkStatus();
    }));
    KVDEPOT_RETURN_IF_ERROR(Time(batched, [&]() -> absl::Status {
      KVDEPOT_ASSIGN_OR_RETURN(const std::vector<uint32_t> held, cache_->LookupBatch(prompts));
      return CheckHeld(std::ranges::min(held));
    }));
  }
  return LookupTimes{.seconds = MedianAfterFirst(single) / kLookupRequests,
                     .batched_seconds = MedianAfterFirst(batched) / kLookupRequests,
                     .empty_seconds = MedianAfterFirst(empty) / kLookupRequests};
}

}  // namespace kvdepot::cli
