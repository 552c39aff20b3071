#include "core/disk/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

#include <atomic>
#include <climits>
#include <filesystem>

#include "core/base/process.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/unique_fd.h"

namespace kvdepot::disk {
namespace {

class PosixFile final : public File {
 public:
  PosixFile(UniqueFd fd, std::string name) : fd_(std::move(fd)), name_(std::move(name)) {}

  absl::Status Read(uint64_t offset, const Spans& to) override {
    return Move(preadv, "read", offset, to);
  }

  absl::Status Write(uint64_t offset, const Spans& from) override {
    return Move(pwritev, "write", offset, from);
  }

  absl::Status Sync() override {
    return fdatasync(fd_.get()) == 0 ? absl::OkStatus() : SystemError("cannot sync ", name_);
  }

  absl::StatusOr<uint64_t> Size() override {
    struct stat file{};
    if (fstat(fd_.get(), &file) != 0) return SystemError("cannot stat ", name_);
    return file.st_size;
  }

  absl::Status Resize(uint64_t bytes) override {
    KVDEPOT_ASSIGN_OR_RETURN(const uint64_t old, Size());
    if (bytes > old &&
        fallocate(fd_.get(), 0, static_cast<off_t>(old), static_cast<off_t>(bytes - old)) != 0 &&
        errno != EOPNOTSUPP) {
      absl::Status status = SystemError("cannot grow ", name_, " to ", FormatBytes(bytes));
      Truncate(old).IgnoreError();  // it may have taken a part
      return status;
    }
    return Truncate(bytes);
  }

  void GoDirect() override { direct_ = fcntl(fd_.get(), F_SETFL, O_DIRECT) == 0; }
  bool direct() const override { return direct_; }

 private:
  absl::Status Truncate(uint64_t bytes) {
    if (ftruncate(fd_.get(), static_cast<off_t>(bytes)) == 0) return absl::OkStatus();
    return SystemError("cannot resize ", name_);
  }

  absl::Status Move(decltype(&preadv) call, const char* verb, uint64_t offset, Spans memory) {
    while (!memory.empty()) {
      absl::InlinedVector<iovec, 8> vectors;
      for (const auto span : std::span(memory).first(std::min<size_t>(memory.size(), IOV_MAX))) {
        vectors.push_back({.iov_base = span.data(), .iov_len = span.size()});
      }
      const bool direct = direct_;
      const ssize_t moved = call(fd_.get(), vectors.data(), static_cast<int>(vectors.size()),
                                 static_cast<off_t>(offset));
      if (moved < 0 && errno == EINVAL && direct && fcntl(fd_.get(), F_SETFL, 0) == 0) {
        direct_ = false;  // the file system took the flag, but wants larger blocks
        continue;
      }
      if (moved < 0 && errno == EINTR) continue;
      if (moved < 0) return SystemError("cannot ", verb, " ", name_);
      offset += moved;
      memory = SubSpans(memory, moved, UINT64_MAX);
      // Only at the end of the file does a direct read stop within a block.
      if (!memory.empty() && (moved == 0 || (direct && offset >= Size().value_or(UINT64_MAX)))) {
        return absl::DataLossError(absl::StrCat(name_, " is cut short"));
      }
    }
    return absl::OkStatus();
  }

  const UniqueFd fd_;
  const std::string name_;
  std::atomic<bool> direct_ = false;
};

class PosixFolder final : public Folder {
 public:
  PosixFolder(UniqueFd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  const std::string& path() const override { return path_; }

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& name, Access access) override {
    const int flags = access == Access::kWrite ? O_RDWR | O_CREAT : O_RDONLY;
    // Without O_NONBLOCK, a FIFO of that name would hang this call.
    UniqueFd fd(openat(fd_.get(), name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    struct stat file{};
    if (!fd.valid() || fstat(fd.get(), &file) != 0 || fcntl(fd.get(), F_SETFL, 0) != 0) {
      return SystemError("cannot open ", name);
    }
    if (!S_ISREG(file.st_mode)) return FailedPrecondition(name, " is not a regular file");
    if (access == Access::kWrite) {
      if (file.st_uid != geteuid()) {
        return FailedPrecondition(name, " belongs to user ", file.st_uid,
                                  ", who could read and change it: chown it to user ", geteuid());
      }
      if ((file.st_mode & 077U) != 0 && fchmod(fd.get(), 0600) != 0) {
        return SystemError("cannot make ", name, " private");
      }
    }
    return std::make_unique<PosixFile>(std::move(fd), name);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    if (renameat(fd_.get(), from.c_str(), fd_.get(), to.c_str()) == 0) return absl::OkStatus();
    return SystemError("cannot rename ", from);
  }

  void Remove(const std::string& name) override { unlinkat(fd_.get(), name.c_str(), 0); }

  absl::Status Sync() override {
    // EINVAL is from a file system that has no such thing.
    if (fsync(fd_.get()) == 0 || errno == EINVAL) return absl::OkStatus();
    return SystemError("cannot sync the directory");
  }

  uint64_t FreeBytes() override {
    struct statvfs system{};
    if (fstatvfs(fd_.get(), &system) != 0 || system.f_blocks == 0) return UINT64_MAX;
    return system.f_bavail * system.f_frsize;
  }

 private:
  const UniqueFd fd_;  // has the lock
  const std::string path_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> OpenFolder(const std::string& path, Folder::Access access) {
  const bool write = access == Folder::Access::kWrite;
  if (std::error_code error; write && std::filesystem::create_directories(path, error)) {
    chmod(path.c_str(), 0700);
  } else if (error) {
    return absl::ErrnoToStatus(error.value(), "cannot create the directory");
  }
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid()) return SystemError("cannot open the directory");
  KVDEPOT_RETURN_IF_ERROR(OutwaitPredecessor([&] {
    if (flock(fd.get(), (write ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0) return absl::OkStatus();
    if (errno != EWOULDBLOCK) return SystemError("cannot lock the directory");
    return absl::AlreadyExistsError("it is in use by a running kvdepotd or kvdepot disk verify");
  }));
  return std::make_unique<PosixFolder>(std::move(fd), path);
}

}  // namespace kvdepot::disk
