#include "core/disk/log.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "core/base/limits.h"
#include "core/tier/checksum.h"

namespace kvdepot::disk {
namespace {

// "kPUT", "kDEL", "kUSE" and "kWER".
enum class Kind : uint32_t {
  kPut = 0x5455506B,
  kDrop = 0x4C45446B,
  kUse = 0x4553556B,
  kWear = 0x5245576B
};

constexpr std::array kKinds = {Kind::kPut, Kind::kDrop, Kind::kUse, Kind::kWear};

struct Frame {
  uint64_t checksum;  // of the rest of the entry
  Kind kind;
  uint32_t body_bytes;
};
constexpr size_t kAlignment = 8;

// Followed by the groups, and then the runs.
struct Put {
  Key key;
  ModelTag model;
  uint64_t unfull_under;
  uint64_t seal;
  uint32_t tokens;
  uint32_t groups;
};
static_assert(sizeof(Frame) == 16 && sizeof(Put) == 48 && sizeof(ChunkShape::Group) == 16 &&
              sizeof(PageRun) == 8 && sizeof(Wear) == 16);

template <typename T>
std::span<const std::byte> BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

uint64_t ChecksumOf(std::string_view entry) {
  return Checksum(std::as_bytes(std::span(entry)).subspan(sizeof(Frame::checksum)));
}

void Append(std::string& log, Kind kind, std::initializer_list<std::span<const std::byte>> parts) {
  const size_t start = log.size();
  log.resize(start + sizeof(Frame));
  for (const auto part : parts) log.append(reinterpret_cast<const char*>(part.data()), part.size());
  Frame frame{.checksum = 0,
              .kind = kind,
              .body_bytes = static_cast<uint32_t>(log.size() - start - sizeof(Frame))};
  std::memcpy(log.data() + start, &frame, sizeof(frame));
  frame.checksum = ChecksumOf(std::string_view(log).substr(start));
  std::memcpy(log.data() + start, &frame, sizeof(frame));
}

// Takes a value off the front of `bytes`, if it has one.
template <typename T>
bool Take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof(T)) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return true;
}

std::unique_ptr<Record> ParsePut(std::string_view body) {
  Put put{};
  if (!Take(body, put) || put.tokens == 0 || put.tokens > kMaxChunkSize) return nullptr;
  absl::InlinedVector<ChunkShape::Group, 4> groups;
  while (groups.size() < put.groups) {
    if (!Take(body, groups.emplace_back())) return nullptr;
  }
  std::optional<ChunkShape> shape = ChunkShape::FromGroups(groups);
  if (!shape) return nullptr;
  auto record = std::make_unique<Record>(Record{.name = {.key = put.key,
                                                         .model = put.model,
                                                         .unfull_under = put.unfull_under,
                                                         .tokens = put.tokens},
                                                .shape = *std::move(shape),
                                                .seal = put.seal});
  for (PageRun run; Take(body, run); record->runs.push_back(run)) {
    if (run.first == 0 || run.count == 0 || uint64_t{run.first} + run.count > INT32_MAX) {
      return nullptr;
    }
  }
  return record->pages() == PagesFor(record->shape) ? std::move(record) : nullptr;
}

class Replayer {
 public:
  explicit Replayer(size_t log_bytes) { places_.reserve(log_bytes / (2 * sizeof(Put))); }

  // The size of the entry that `log` starts with, or 0 if it starts with none.
  size_t Apply(std::string_view log) {
    std::string_view body = log;
    Frame frame{};
    if (!Take(body, frame) || frame.body_bytes > body.size() ||
        frame.body_bytes % kAlignment != 0 || std::ranges::count(kKinds, frame.kind) == 0) {
      return 0;
    }
    const size_t bytes = sizeof(frame) + frame.body_bytes;
    const bool sound = ChecksumOf(log.substr(0, bytes)) == frame.checksum &&
                       ApplyBody(frame.kind, body.substr(0, frame.body_bytes));
    return sound ? bytes : 0;
  }

  Replayed Finish() && {
    std::erase(replayed_.records, nullptr);
    return std::move(replayed_);
  }

 private:
  bool ApplyBody(Kind kind, std::string_view body) {
    if (kind == Kind::kWear) return Take(body, replayed_.wear);
    if (kind == Kind::kPut) return Add(ParsePut(body));
    for (Key key; Take(body, key);) {
      std::unique_ptr<Record> record = Remove(key);
      if (kind == Kind::kUse) Add(std::move(record));
    }
    return true;
  }

  bool Add(std::unique_ptr<Record> record) {
    if (!record) return false;
    Remove(record->name.key);
    places_.emplace(record->name.key, replayed_.records.size());
    replayed_.records.push_back(std::move(record));
    return true;
  }

  std::unique_ptr<Record> Remove(const Key& key) {
    const auto place = places_.extract(key);
    return place ? std::move(replayed_.records[place.mapped()]) : nullptr;
  }

  Replayed replayed_;
  absl::flat_hash_map<Key, size_t> places_;  // in replayed_.records
};

}  // namespace

void AppendPut(std::string& log, const Record& record) {
  const auto groups = record.shape.groups();
  const Put put{.key = record.name.key,
                .model = record.name.model,
                .unfull_under = record.name.unfull_under,
                .seal = record.seal,
                .tokens = record.name.tokens,
                .groups = static_cast<uint32_t>(groups.size())};
  Append(log, Kind::kPut,
         {BytesOf(put), std::as_bytes(groups), std::as_bytes(std::span(record.runs))});
}

void AppendDrop(std::string& log, const Key& key) { Append(log, Kind::kDrop, {BytesOf(key)}); }

void AppendUse(std::string& log, std::span<const Key> keys) {
  Append(log, Kind::kUse, {std::as_bytes(keys)});
}

void AppendWear(std::string& log, Wear wear) { Append(log, Kind::kWear, {BytesOf(wear)}); }

uint64_t PutBytes(const ChunkShape& shape, size_t runs) {
  return sizeof(Frame) + sizeof(Put) + shape.groups().size_bytes() + (runs * sizeof(PageRun));
}

Replayed Replay(std::string_view log) {
  Replayer replayer(log.size());
  uint64_t damaged_bytes = 0;
  const size_t last_zeros = log.size() - (log.find_last_not_of('\0') + 1);
  while (log.size() > last_zeros) {
    size_t bytes = replayer.Apply(log);
    if (bytes == 0) damaged_bytes += bytes = std::min(kAlignment, log.size());
    log.remove_prefix(bytes);
  }
  Replayed replayed = std::move(replayer).Finish();
  replayed.damaged_bytes = damaged_bytes;
  replayed.padding_bytes = log.size();
  return replayed;
}

}  // namespace kvdepot::disk
