#include "core/disk/index_file.h"

#include "core/base/status.h"
#include "core/disk/format.h"

namespace kvdepot::disk {
namespace {

constexpr const char* kNextName = "kvdepot.index.new";

absl::Status WriteAndSync(File& file, uint64_t offset, std::string& bytes) {
  KVDEPOT_RETURN_IF_ERROR(file.Write(offset, {std::as_writable_bytes(std::span(bytes))}));
  return file.Sync();
}

// Leaves ones for the blocks that cannot be read.
void ReadWhatCanBe(File& file, std::span<std::byte> contents) {
  if (contents.empty() || file.Read(0, {contents}).ok()) return;
  for (uint64_t at = 0; at < contents.size(); at += kIoBlockBytes) {
    const auto block = contents.subspan(at, std::min(kIoBlockBytes, contents.size() - at));
    if (!file.Read(at, {block}).ok()) std::ranges::fill(block, std::byte{0xFF});
  }
}

}  // namespace

absl::StatusOr<IndexFile> IndexFile::Open(Folder& folder, Folder::Access access) {
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<File> file, folder.Open(kIndexName, access));
  KVDEPOT_ASSIGN_OR_RETURN(const uint64_t bytes, file->Size());
  if (access == Folder::Access::kWrite) folder.Remove(kNextName);
  return IndexFile(folder, std::move(file), bytes);
}

Replayed IndexFile::Load() {
  std::string contents(bytes_, '\0');
  ReadWhatCanBe(*file_, std::as_writable_bytes(std::span(contents)));
  const size_t header_bytes = std::min(kHeaderBytes, contents.size());
  Replayed replayed = Replay(std::string_view(contents).substr(header_bytes));
  if (!contents.starts_with(HeaderOf(kIndexName))) replayed.damaged_bytes += kHeaderBytes;
  bytes_ -= replayed.padding_bytes;
  return replayed;
}

absl::Status IndexFile::Append(std::string entries) {
  KVDEPOT_RETURN_IF_ERROR(WriteAndSync(*file_, bytes_, entries));
  bytes_ += entries.size();
  return absl::OkStatus();
}

absl::Status IndexFile::Replace(const std::string& entries) {
  std::string contents = HeaderOf(kIndexName) + entries;
  bytes_ = contents.size();
  if (ReplaceByRenaming(contents).ok()) return folder_->Sync();

  // A full or failing file system must not keep a clear from taking effect. This way needs no more
  // room, and keeps what the file has for later entries.
  folder_->Remove(kNextName);
  KVDEPOT_ASSIGN_OR_RETURN(const uint64_t old_bytes, file_->Size());
  contents.resize(std::max(contents.size(), old_bytes));
  KVDEPOT_RETURN_IF_ERROR(WriteAndSync(*file_, 0, contents));
  return folder_->Sync();
}

absl::Status IndexFile::ReplaceByRenaming(std::string& contents) {
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<File> next,
                           folder_->Open(kNextName, Folder::Access::kWrite));
  KVDEPOT_RETURN_IF_ERROR(next->Resize(0));
  KVDEPOT_RETURN_IF_ERROR(WriteAndSync(*next, 0, contents));
  KVDEPOT_RETURN_IF_ERROR(folder_->Rename(kNextName, kIndexName));
  // Opened again only for the name in its errors.
  file_ = folder_->Open(kIndexName, Folder::Access::kWrite).value_or(std::move(next));
  return absl::OkStatus();
}

}  // namespace kvdepot::disk
