#include "core/disk/recovery.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"

namespace kvdepot::disk {
namespace {

using Records = std::vector<std::unique_ptr<Record>>;

uint32_t EndOf(const Record& record) {
  uint32_t end = 0;
  for (const PageRun run : record.runs) end = std::max(end, run.first + run.count);
  return end;
}

// The part of `run` that is before page `end`.
PageRun Clip(PageRun run, uint32_t end) {
  return {.first = run.first, .count = std::min(run.count, end - std::min(end, run.first))};
}

// Takes the pages that `record` has before page `end`: all of them, or none.
bool Claim(PageAllocator& free, const Record& record, uint32_t end) {
  PageList claimed;
  for (const PageRun whole : record.runs) {
    const PageRun run = Clip(whole, end);
    if (run.count == 0) continue;
    if (!free.Claim(run)) {
      free.Free(claimed);
      return false;
    }
    claimed.push_back(run);
  }
  return true;
}

// Moves what `record` has from page `end` on into free pages.
absl::Status MoveDown(Record& record, uint32_t end, PageAllocator& free, const DataFile& data) {
  PageList runs;
  absl::Status status;
  for (const PageRun run : record.runs) {
    const PageRun staying = Clip(run, end);
    const PageRun moving{.first = run.first + staying.count, .count = run.count - staying.count};
    if (staying.count > 0) runs.push_back(staying);
    if (moving.count == 0) continue;
    const PageList to = free.Allocate(moving.count).value_or(PageList());
    status.Update(data.Copy(moving, to));
    runs.insert(runs.end(), to.begin(), to.end());
  }
  record.runs = std::move(runs);
  return status;
}

absl::Status Rewrite(IndexFile& index, const Recovered& store) {
  std::string entries;
  for (const std::unique_ptr<Record>& record : store.records) AppendPut(entries, *record);
  AppendWear(entries, store.wear);
  return index.Replace(entries);
}

// A crash at any point leaves a sound store, of the old size or the new.
absl::Status Shrink(Recovered& store, IndexFile& index, const DataFile& data) {
  KVDEPOT_RETURN_IF_ERROR(Rewrite(index, store));
  for (std::unique_ptr<Record>& record : store.records) {
    if (MoveDown(*record, store.data_pages, store.free, data).ok()) continue;
    store.free.Free(record->runs);
    record = nullptr;
  }
  std::erase(store.records, nullptr);
  KVDEPOT_RETURN_IF_ERROR(data.file().Sync());
  KVDEPOT_RETURN_IF_ERROR(Rewrite(index, store));
  return data.file().Resize(store.data_pages * kPageBytes);
}

}  // namespace

absl::StatusOr<Recovered> Recover(const Folder& folder, IndexFile& index, const DataFile& data,
                                  Limits limits) {
  KVDEPOT_ASSIGN_OR_RETURN(const uint64_t data_bytes, data.file().Size());
  const uint64_t old_pages = std::max<uint64_t>(data_bytes / kPageBytes, 1);
  Replayed replayed = index.Load();
  Recovered store{
      .records = std::move(replayed.records),
      .data_pages = static_cast<uint32_t>(std::min<uint64_t>(old_pages, limits.data_pages)),
      .wear = replayed.wear};
  if (store.data_pages > 1) store.free.Free(PageList{{.first = 1, .count = store.data_pages - 1}});

  // The newest first: if an entry was lost and two records have the same pages, it has the bytes.
  uint64_t lost = 0;
  uint64_t pages = 1;
  uint64_t index_bytes = 0;
  for (std::unique_ptr<Record>& record : store.records | std::views::reverse) {
    const bool there = EndOf(*record) <= old_pages;
    const uint64_t more_bytes = PutBytes(record->shape, record->runs.size());
    const bool fits = pages + record->pages() <= limits.data_pages &&
                      index_bytes + more_bytes <= limits.snapshot_bytes;
    if (there && fits && Claim(store.free, *record, store.data_pages)) {
      pages += record->pages();
      index_bytes += more_bytes;
    } else {
      lost += !there || fits ? 1 : 0;
      record = nullptr;
    }
  }
  const uint64_t dropped = std::erase(store.records, nullptr);
  store.stale_index = dropped > 0 || replayed.damaged_bytes > 0;

  const bool is_new = old_pages == 1 && index.bytes() == 0;
  if (lost > 0 || (replayed.damaged_bytes > 0 && !is_new)) {
    spdlog::warn("{}: passed over {} bytes of the index, and {} chunks whose data is gone",
                 Quoted(folder.path()), replayed.damaged_bytes, lost);
  }
  if (old_pages > store.data_pages) {
    spdlog::info("{}: shrinking from {} to {}, which drops the {} chunks used longest ago",
                 Quoted(folder.path()), FormatBytes(data_bytes),
                 FormatBytes(store.data_pages * kPageBytes), dropped - lost);
    KVDEPOT_RETURN_IF_ERROR(Shrink(store, index, data));
  }
  return store;
}

}  // namespace kvdepot::disk
