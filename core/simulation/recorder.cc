#include "core/simulation/recorder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/keys/hasher.h"
#include "core/simulation/trace.h"

namespace kvdepot {
namespace {

constexpr size_t kMostUnwrittenBytes = 16 * kMiB;

// Some readers of JSON hold numbers in doubles.
constexpr uint64_t kIds = uint64_t{1} << 53U;

// The key of the prefix that each block of the trace ends, whatever the size of a chunk.
std::vector<Key> BlockKeys(const KeyChain& chain) {
  const uint32_t size = chain.chunk_size();
  const std::vector<TokenRange> blocks = ChunksUpTo(chain.tokens(), Trace::kBlockTokens);
  std::vector<Key> keys;
  while (keys.size() < blocks.size()) {
    const uint32_t chunk = (blocks[keys.size()].end - 1) / size;
    std::vector<uint32_t> lengths;
    for (size_t i = keys.size(); i < blocks.size() && (blocks[i].end - 1) / size == chunk; ++i) {
      lengths.push_back(blocks[i].end - (chunk * size));
    }
    std::ranges::copy(lengths.size() == 1 ? KeyChain::Keys{chain.KeyOf(chunk, lengths.front())}
                                          : chain.KeysOf(chunk, lengths),
                      std::back_inserter(keys));
  }
  return keys;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Recorder>> Recorder::Open(const std::string& path) {
  // A pipe that nobody reads must not hold up the start or the stop.
  UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0600));
  if (!file.valid()) return SystemError("cannot open ", Quoted(path));
  return std::unique_ptr<Recorder>(new Recorder(path, std::move(file)));
}

Recorder::Recorder(std::string path, UniqueFd file)
    : path_(std::move(path)),
      file_(std::move(file)),
      secret_{.high = RandomId(), .low = RandomId()},
      writer_([this](const std::stop_token& stop) { Serve(stop); }) {}

void Recorder::Add(const KeyChain& chain) {
  const std::string ids =
      absl::StrJoin(BlockKeys(chain), ",", [&](std::string* out, const Key& key) {
        absl::StrAppend(out, Hasher().Add(secret_).Add(key).Finish().low % kIds);
      });
  const std::lock_guard lock(mutex_);
  if (unwritten_.size() > kMostUnwrittenBytes) End(absl::UnavailableError("it is too slow"));
  if (ended_) return;
  absl::StrAppend(&unwritten_, R"({"timestamp":)",
                  (Clock::now() - start_) / std::chrono::milliseconds(1), R"(,"input_length":)",
                  chain.tokens(), R"(,"output_length":0,"hash_ids":[)", ids, "]}\n");
  added_.notify_one();
}

void Recorder::Serve(const std::stop_token& stop) {
  NameThisThread("record trace");
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !unwritten_.empty(); })) {
    const std::string lines = std::exchange(unwritten_, {});
    lock.unlock();
    const absl::Status status = Append(lines);
    lock.lock();
    if (!status.ok()) return End(status);
  }
}

// Leaves no part of a line behind.
absl::Status Recorder::Append(std::string_view lines) const {
  const off_t size = lseek(file_.get(), 0, SEEK_END);
  while (!lines.empty()) {
    const ssize_t written = write(file_.get(), lines.data(), lines.size());
    if (written < 0) {
      absl::Status status = SystemError("cannot write");
      std::ignore = ftruncate(file_.get(), size);
      return status;
    }
    lines.remove_prefix(written);
  }
  return absl::OkStatus();
}

void Recorder::End(const absl::Status& cause) {
  if (std::exchange(ended_, true)) return;
  spdlog::warn("no longer recording to {}: {}", Quoted(path_), std::string(cause.message()));
}

}  // namespace kvdepot
