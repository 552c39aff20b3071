#include "core/base/memory_map.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "core/base/status.h"

namespace kvdepot {

absl::StatusOr<MemoryMap> MemoryMap::Map(size_t bytes, int flags, int fd) {
  // Reserve a huge page too much, map over the aligned part, and give back both ends.
  const size_t mapped = RoundUp(bytes, static_cast<size_t>(getpagesize()));
  void* reserved = mmap(nullptr, mapped + kHugePageBytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return SystemError("cannot reserve ", bytes, " bytes");
  const auto address = reinterpret_cast<uintptr_t>(reserved);
  const size_t head = RoundUp(address, kHugePageBytes) - address;
  MemoryMap map;
  map.data_ = static_cast<std::byte*>(reserved) + head;
  map.size_ = bytes;
  if (head > 0) munmap(reserved, head);
  munmap(map.data_ + mapped, kHugePageBytes - head);
  if (mmap(map.data_, mapped, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0) == MAP_FAILED) {
    return SystemError("cannot map ", bytes, " bytes");
  }
  madvise(map.data_, mapped, MADV_HUGEPAGE);
  madvise(map.data_, mapped, MADV_DONTDUMP);
  return map;
}

absl::StatusOr<MemoryMap> MemoryMap::Private(size_t bytes) {
  return Map(bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

absl::StatusOr<MemoryMap> MemoryMap::Shared(int memfd) {
  // Seals come first: on any other kind of file, even a stat could block.
  const int seals = fcntl(memfd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    return InvalidArgument("shared memory must be a memfd sealed with F_SEAL_SHRINK");
  }
  struct stat file{};
  struct statfs file_system{};
  if (fstat(memfd, &file) != 0 || fstatfs(memfd, &file_system) != 0) return SystemError("stat");
  // A hole punched in a hugetlb file cannot always be filled again.
  if (file_system.f_type != TMPFS_MAGIC) {
    return InvalidArgument("shared memory must be a memfd made without MFD_HUGETLB");
  }
  if (file.st_size == 0) return InvalidArgument("the shared memfd is empty");
  const auto bytes = static_cast<size_t>(file.st_size);
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap map, Map(bytes, MAP_SHARED, memfd));
  // Take the page faults now and not in the first copy, unless that would fill holes in the file.
  if (file.st_blocks * S_BLKSIZE >= file.st_size) madvise(map.data(), bytes, MADV_POPULATE_WRITE);
  return map;
}

MemoryMap::~MemoryMap() {
  if (data_ != nullptr) munmap(data_, size_);
}

uint64_t MachineMemoryBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

absl::StatusOr<UniqueFd> CreateSealedMemfd(const char* name, size_t bytes) {
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("cannot create ", bytes, " bytes of shared memory");
  }
  return fd;
}

}  // namespace kvdepot
