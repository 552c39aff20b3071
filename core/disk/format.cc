#include "core/disk/format.h"

#include <cstring>

#include "core/base/status.h"
#include "core/base/version.h"
#include "core/tier/chunk_shape.h"

namespace kvdepot::disk {
namespace {

constexpr size_t kNameBytes = 16;

enum class Found : uint8_t { kNothing, kOurs, kOther, kUnreadable };

absl::StatusOr<Found> Inspect(Folder& folder, const char* name) {
  const absl::StatusOr<std::unique_ptr<File>> file = folder.Open(name, Folder::Access::kRead);
  if (absl::IsNotFound(file.status())) return Found::kNothing;
  KVDEPOT_RETURN_IF_ERROR(file.status());
  KVDEPOT_ASSIGN_OR_RETURN(const uint64_t size, (*file)->Size());
  if (size == 0) return Found::kNothing;
  std::string start(std::min(size, kIoBlockBytes), '\0');
  if (!(*file)->Read(0, {std::as_writable_bytes(std::span(start))}).ok()) return Found::kUnreadable;
  // What a power cut can leave of a file that was being created.
  if (size <= kIoBlockBytes && start.find_first_not_of('\0') == std::string::npos) {
    return Found::kNothing;
  }
  if (size < kHeaderBytes || !start.starts_with(HeaderOf(name).substr(0, kNameBytes))) {
    return Found::kOther;
  }
  uint32_t version = 0;
  std::memcpy(&version, start.data() + kNameBytes, sizeof(version));
  if (version == kFormatVersion) return Found::kOurs;
  return FailedPrecondition(name, " is in format ", version, ", but kvdepot ", kVersion,
                            " knows only format ", kFormatVersion,
                            ": upgrade kvdepot, or use another directory");
}

}  // namespace

std::string HeaderOf(const char* name) {
  std::string header = name;
  header.resize(kHeaderBytes);
  std::memcpy(header.data() + kNameBytes, &kFormatVersion, sizeof(kFormatVersion));
  return header;
}

absl::StatusOr<bool> HasStore(Folder& folder) {
  KVDEPOT_ASSIGN_OR_RETURN(const Found data, Inspect(folder, kDataName));
  KVDEPOT_ASSIGN_OR_RETURN(const Found index, Inspect(folder, kIndexName));
  if (data == Found::kOurs || index == Found::kOurs) return true;
  if (data == Found::kNothing && index == Found::kNothing) return false;
  if (data != Found::kOther && index != Found::kOther) {
    return absl::DataLossError("its files cannot be read: check the drive, or leave it out");
  }
  return FailedPrecondition(data == Found::kOther ? kDataName : kIndexName,
                            " is not in kvdepot's format: remove it, or use another directory");
}

}  // namespace kvdepot::disk
