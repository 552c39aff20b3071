#include "core/disk/data_file.h"

#include <cstring>

#include "core/base/status.h"
#include "core/disk/format.h"
#include "core/tier/checksum.h"

namespace kvdepot::disk {
namespace {

// The most that one call writes, and so the most that a read may have to wait behind.
constexpr uint64_t kWriteBytes = 4 * kMiB;

void Append(Spans& spans, const Spans& more) {
  spans.insert(spans.end(), more.begin(), more.end());
}

// `memory` is the bytes of `layers`.
void AppendChecksums(const ChunkShape& shape, LayerRange layers, const Spans& memory,
                     DataFile::Table& checksums) {
  const uint64_t first = shape.Offset(layers.pool, layers.begin);
  uint64_t begin = first;
  for (uint32_t layer = layers.begin; layer < layers.end; ++layer) {
    const uint64_t end = shape.Offset(layers.pool, layer + 1);
    checksums.push_back(Checksum(SubSpans(memory, begin - first, end - begin)));
    begin = end;
  }
}

}  // namespace

absl::StatusOr<DataFile> DataFile::Open(Folder& folder, Folder::Access access) {
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<File> file, folder.Open(kDataName, access));
  file->GoDirect();
  if (access == Folder::Access::kRead) return DataFile(std::move(file));
  const std::string header = HeaderOf(kDataName);
  Blocks block(header.size());
  if (!file->Read(0, {block.bytes()}).ok() ||
      std::memcmp(block.bytes().data(), header.data(), header.size()) != 0) {
    block = Blocks(header.size());
    std::memcpy(block.bytes().data(), header.data(), header.size());
    KVDEPOT_RETURN_IF_ERROR(file->Write(0, {block.bytes()}));
    KVDEPOT_RETURN_IF_ERROR(file->Sync());
  }
  return DataFile(std::move(file));
}

absl::StatusOr<uint64_t> DataFile::Write(const Record& record,
                                         std::span<const Spans> extents) const {
  const ChunkShape& shape = record.shape;
  // The rest of an extent's last block may hold another chunk's bytes, so it goes by way of these.
  Blocks last_blocks(extents.size() * kIoBlockBytes);
  Table table;
  Spans all;
  for (uint32_t pool = 0; pool < extents.size(); ++pool) {
    AppendChecksums(shape, {.pool = pool, .begin = 0, .end = shape.Layers(pool)}, extents[pool],
                    table);
    const uint64_t whole = RoundDown(shape.ExtentBytes(pool), kIoBlockBytes);
    Append(all, SubSpans(extents[pool], 0, whole));
    if (whole == shape.ExtentBytes(pool)) continue;
    all.push_back(last_blocks.bytes().subspan(pool * kIoBlockBytes, kIoBlockBytes));
    Gather(SubSpans(extents[pool], whole, kIoBlockBytes), all.back().data());
  }
  const std::span<const std::byte> table_bytes = std::as_bytes(std::span(table));
  Blocks table_blocks(table_bytes.size());
  std::ranges::copy(table_bytes, table_blocks.bytes().data());
  all.push_back(table_blocks.bytes());

  for (uint64_t done = 0, bytes = BytesIn(all); done < bytes;) {
    const uint64_t now = bytes - done < 2 * kWriteBytes ? bytes - done : kWriteBytes;
    KVDEPOT_RETURN_IF_ERROR(Move(&File::Write, record.runs, done, SubSpans(all, done, now)));
    done += now;
  }
  return Checksum(table_bytes);
}

absl::StatusOr<DataFile::Table> DataFile::ReadTable(const Record& record) const {
  const ChunkShape& shape = record.shape;
  Blocks blocks(TableBytes(shape));
  KVDEPOT_RETURN_IF_ERROR(
      Move(&File::Read, record.runs, StartOf(shape, shape.pools()), {blocks.bytes()}));
  const std::span<const std::byte> bytes = blocks.bytes().first(TableBytes(shape));
  if (Checksum(bytes) != record.seal) return absl::DataLossError("a chunk's checksums are damaged");
  Table table(bytes.size() / sizeof(uint64_t));
  std::memcpy(table.data(), bytes.data(), bytes.size());
  return table;
}

absl::Status DataFile::Read(const Record& record, const Table& table, LayerRange layers,
                            const Spans& to) const {
  const ChunkShape& shape = record.shape;
  const uint64_t begin = StartOf(shape, layers.pool) + shape.Offset(layers.pool, layers.begin);
  const uint64_t bytes = BytesIn(to);
  // A neighbour's bytes may have been verified already, so they must not be read over.
  const uint64_t head = std::min(bytes, RoundUp(begin, kIoBlockBytes) - begin);
  const uint64_t tail = (bytes - head) % kIoBlockBytes;
  Blocks edges(head + tail > 0 ? 2 * kIoBlockBytes : 0);
  Spans memory = SubSpans(to, head, bytes - head - tail);
  if (head > 0) memory.insert(memory.begin(), edges.bytes().first(kIoBlockBytes));
  if (tail > 0) memory.push_back(edges.bytes().last(kIoBlockBytes));
  KVDEPOT_RETURN_IF_ERROR(Move(&File::Read, record.runs, RoundDown(begin, kIoBlockBytes), memory));
  if (head > 0) Scatter(memory.front().data() + (begin % kIoBlockBytes), SubSpans(to, 0, head));
  if (tail > 0) Scatter(memory.back().data(), SubSpans(to, bytes - tail, tail));

  Table found;
  AppendChecksums(shape, layers, to, found);
  const auto wanted = std::span(table).subspan(shape.SlicesBefore(layers.pool) + layers.begin);
  const auto wrong = std::ranges::mismatch(found, wanted).in1;
  if (wrong == found.end()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("layer ", layers.begin + (wrong - found.begin()), " of a chunk is damaged"));
}

absl::Status DataFile::Copy(PageRun from, const PageList& to) const {
  const uint64_t bytes = from.count * kPageBytes;
  Blocks buffer(std::min(bytes, kWriteBytes));
  for (uint64_t done = 0; done < bytes; done += kWriteBytes) {
    const Spans memory = SubSpans({buffer.bytes()}, 0, bytes - done);
    KVDEPOT_RETURN_IF_ERROR(Move(&File::Read, {from}, done, memory));
    KVDEPOT_RETURN_IF_ERROR(Move(&File::Write, to, done, memory));
  }
  return absl::OkStatus();
}

absl::Status DataFile::Move(decltype(&File::Read) move, const PageList& runs, uint64_t offset,
                            const Spans& memory) const {
  const uint64_t bytes = BytesIn(memory);
  uint64_t done = 0;
  for (const PageRun run : runs) {
    const uint64_t run_bytes = run.count * kPageBytes;
    const uint64_t skipped = std::min(offset, run_bytes);
    const uint64_t now = std::min(bytes - done, run_bytes - skipped);
    offset -= skipped;
    if (now == 0) continue;
    KVDEPOT_RETURN_IF_ERROR(
        (*file_.*move)((run.first * kPageBytes) + skipped, SubSpans(memory, done, now)));
    done += now;
  }
  return absl::OkStatus();
}

}  // namespace kvdepot::disk
