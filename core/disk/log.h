// The entries of the index file. Each has its own checksum, so damage costs only what it touches.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/disk/record.h"
#include "core/disk/write_budget.h"

namespace kvdepot::disk {

// Each appends one entry.
void AppendPut(std::string& log, const Record& record);
void AppendDrop(std::string& log, const Key& key);
void AppendUse(std::string& log, std::span<const Key> keys);
void AppendWear(std::string& log, Wear wear);

// The size of the first of those.
uint64_t PutBytes(const ChunkShape& shape, size_t runs);

struct Replayed {
  // Put and not dropped since, the one used longest ago first.
  std::vector<std::unique_ptr<Record>> records;
  Wear wear;
  // What was passed over.
  uint64_t damaged_bytes = 0;
  // The zeros at the end.
  uint64_t padding_bytes = 0;
};

// `log` is what follows the header, and may be anything.
Replayed Replay(std::string_view log);

}  // namespace kvdepot::disk
