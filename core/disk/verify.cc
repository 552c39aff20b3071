#include "core/disk/verify.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "core/base/status.h"
#include "core/disk/data_file.h"
#include "core/disk/index_file.h"

namespace kvdepot::disk {
namespace {

constexpr int kThreads = 16;
constexpr uint64_t kReadBytes = kMiB;

absl::Status Check(const DataFile& data, const Record& record, Blocks& buffer) {
  KVDEPOT_ASSIGN_OR_RETURN(const DataFile::Table table, data.ReadTable(record));
  const ChunkShape& shape = record.shape;
  const uint64_t slice_bytes = shape.StagingBytes();
  const auto at_once = static_cast<uint32_t>(DivideRoundingUp(kReadBytes, slice_bytes));
  for (uint32_t pool = 0; pool < shape.pools(); ++pool) {
    for (uint32_t layer = 0, layers = shape.Layers(pool); layer < layers; layer += at_once) {
      const LayerRange range{
          .pool = pool, .begin = layer, .end = std::min(layer + at_once, layers)};
      const uint64_t offset = shape.Offset(pool, range.begin);
      const uint64_t bytes = shape.Offset(pool, range.end) - offset;
      if (buffer.bytes().size() < kIoBlockBytes + bytes) buffer = Blocks(kIoBlockBytes + bytes);
      KVDEPOT_RETURN_IF_ERROR(
          data.Read(record, table, range, {buffer.bytes().subspan(offset % kIoBlockBytes, bytes)}));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Verified> Verify(Folder& folder,
                                const std::function<void(uint64_t, uint64_t)>& progress) {
  KVDEPOT_ASSIGN_OR_RETURN(const bool has_store, HasStore(folder));
  if (!has_store) return absl::NotFoundError("there is no store in it");
  KVDEPOT_ASSIGN_OR_RETURN(const DataFile data, DataFile::Open(folder, Folder::Access::kRead));
  KVDEPOT_ASSIGN_OR_RETURN(IndexFile index, IndexFile::Open(folder, Folder::Access::kRead));
  Replayed replayed = index.Load();
  std::ranges::sort(replayed.records, {}, [](const auto& record) { return record->runs[0].first; });
  Verified verified{.chunks = replayed.records.size(),
                    .damaged_metadata_bytes =
                        replayed.damaged_bytes + (data.HasSoundHeader() ? 0 : kHeaderBytes)};
  for (const auto& record : replayed.records) verified.bytes += record->shape.Bytes();

  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> checked_bytes = 0;
  const auto check_some = [&] {
    Blocks buffer(0);
    uint64_t damaged = 0;
    for (size_t i = next++; i < replayed.records.size(); i = next++) {
      damaged += Check(data, *replayed.records[i], buffer).ok() ? 0 : 1;
      checked_bytes += replayed.records[i]->shape.Bytes();
    }
    return damaged;
  };
  std::vector<std::future<uint64_t>> threads(kThreads);
  for (auto& thread : threads) thread = std::async(std::launch::async, check_some);
  for (auto& thread : threads) {
    while (thread.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      progress(checked_bytes, verified.bytes);
    }
    verified.damaged_chunks += thread.get();
  }
  progress(verified.bytes, verified.bytes);
  return verified;
}

}  // namespace kvdepot::disk
