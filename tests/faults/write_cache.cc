#include <algorithm>
#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <thread>

#include "core/base/status.h"
#include "tests/faults/faults.h"

namespace kvdepot::faults {
namespace {

constexpr size_t kSectorBytes = 512;

// A write or, with no bytes, a new size.
struct Change {
  uint64_t offset;
  std::string bytes = {};

  void ApplyTo(std::string& contents) const {
    if (bytes.empty() || contents.size() < offset + bytes.size()) {
      contents.resize(offset + bytes.size());
    }
    contents.replace(offset, bytes.size(), bytes);
  }
};

struct Inode {
  std::string synced;
  std::deque<Change> cached;
  uint64_t synced_changes = 0;
};

class CachedFolder final : public WrappedFolder {
 public:
  CachedFolder(std::unique_ptr<disk::Folder> real, uint64_t seed)
      : WrappedFolder(std::move(real)), random_(seed), changes_left_(1 + (random_() % 400)) {
    for (const auto& file : std::filesystem::directory_iterator(path())) {
      std::ostringstream contents;
      contents << std::ifstream(file.path()).rdbuf();
      names_[file.path().filename()] = std::make_shared<Inode>(Inode{contents.str(), {}});
    }
    synced_names_ = names_;
  }

  absl::StatusOr<std::unique_ptr<disk::File>> Open(const std::string& name, Access access) override;

  absl::Status Rename(const std::string& from, const std::string& to) override {
    const std::unique_lock lock = BeforeChange();
    names_[to] = names_.extract(from).mapped();
    return real_->Rename(from, to);
  }

  void Remove(const std::string& name) override {
    const std::unique_lock lock = BeforeChange();
    names_.erase(name);
    real_->Remove(name);
  }

  absl::Status Sync() override {
    const std::unique_lock lock = BeforeChange();
    synced_names_ = names_;
    return absl::OkStatus();
  }

  // Shuts all other changes out, and may be the end.
  std::unique_lock<std::mutex> BeforeChange() {
    std::unique_lock lock(mutex_);
    if (--changes_left_ == 0) CutPower();
    return lock;
  }

 private:
  using Names = std::map<std::string, std::shared_ptr<Inode>>;

  std::string Remains(const Inode& inode) {
    std::vector<Change> survivors;
    std::bernoulli_distribution survives(std::array{0.0, 0.5, 0.95, 1.0}[random_() % 4]);
    for (const Change& change : inode.cached) {
      size_t at = 0;
      do {
        const size_t bytes = kSectorBytes - ((change.offset + at) % kSectorBytes);
        if (survives(random_))
          survivors.push_back({change.offset + at, change.bytes.substr(at, bytes)});
        at += bytes;
      } while (at < change.bytes.size());
    }
    std::ranges::shuffle(survivors, random_);
    std::string contents = inode.synced;
    for (const Change& change : survivors) change.ApplyTo(contents);
    return contents;
  }

  // The real files are only unlinked, so reads go on as before until the process is gone.
  void CutPower() {
    for (const auto& [name, inode] : names_) real_->Remove(name);
    for (const auto& [name, inode] : random_() % 2 == 0 ? names_ : synced_names_) {
      std::ofstream(path() + "/" + name) << Remains(*inode);
    }
    raise(SIGKILL);
  }

  std::mutex mutex_;
  std::mt19937_64 random_;
  uint64_t changes_left_;
  Names names_;
  Names synced_names_;
};

class CachedFile final : public WrappedFile {
 public:
  CachedFile(std::unique_ptr<disk::File> real, CachedFolder& folder, std::shared_ptr<Inode> inode)
      : WrappedFile(std::move(real)), folder_(folder), inode_(std::move(inode)) {}

  absl::Status Write(uint64_t offset, const Spans& from) override {
    const std::unique_lock lock = folder_.BeforeChange();
    Change& change = inode_->cached.emplace_back(Change{offset, std::string(BytesIn(from), '\0')});
    Gather(from, reinterpret_cast<std::byte*>(change.bytes.data()));
    return real_->Write(offset, from);
  }

  absl::Status Resize(uint64_t bytes) override {
    const std::unique_lock lock = folder_.BeforeChange();
    inode_->cached.push_back({bytes});
    return real_->Resize(bytes);
  }

  // It takes a while, and does not cover what is written meanwhile.
  absl::Status Sync() override {
    std::unique_lock lock = folder_.BeforeChange();
    const uint64_t covered = inode_->synced_changes + inode_->cached.size();
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    lock = folder_.BeforeChange();
    for (; inode_->synced_changes < covered; ++inode_->synced_changes) {
      inode_->cached.front().ApplyTo(inode_->synced);
      inode_->cached.pop_front();
    }
    return absl::OkStatus();
  }

 private:
  CachedFolder& folder_;
  const std::shared_ptr<Inode> inode_;
};

absl::StatusOr<std::unique_ptr<disk::File>> CachedFolder::Open(const std::string& name,
                                                               Access access) {
  const std::lock_guard lock(mutex_);
  KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<disk::File> file, real_->Open(name, access));
  const auto inode = names_.try_emplace(name, std::make_shared<Inode>()).first->second;
  return std::make_unique<CachedFile>(std::move(file), *this, inode);
}

}  // namespace

std::unique_ptr<disk::Folder> WithWriteCache(std::unique_ptr<disk::Folder> folder, uint64_t seed) {
  return std::make_unique<CachedFolder>(std::move(folder), seed);
}

}  // namespace kvdepot::faults
