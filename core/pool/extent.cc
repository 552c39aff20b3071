#include "core/pool/extent.h"

namespace kvdepot {

Extent::Extent(HostPool& pool, std::span<const PageRun> runs, uint64_t bytes, bool staging)
    : pool_(pool), bytes_(bytes), staging_(staging) {
  runs_.reserve(runs.size());
  uint32_t end = 0;
  for (const PageRun run : runs) {
    end += run.count;
    runs_.push_back({.end = end, .end_in_pool = run.first + run.count});
  }
}

Extent::~Extent() {
  PageList pages;
  uint32_t begin = 0;
  for (const Run run : runs_) {
    pages.push_back({.first = run.end_in_pool - (run.end - begin), .count = run.end - begin});
    begin = run.end;
  }
  pool_.Free(pages, bytes_, staging_);
}

Spans Extent::SpansOf(uint64_t offset, uint64_t bytes) const {
  Spans spans;
  for (const uint64_t end = offset + bytes; offset < end; offset += spans.back().size()) {
    const std::span<std::byte> run = From(offset);
    spans.push_back(run.first(std::min(run.size(), end - offset)));
  }
  return spans;
}

}  // namespace kvdepot
