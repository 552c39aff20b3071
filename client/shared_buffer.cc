#include "client/shared_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "core/base/status.h"
#include "core/base/text.h"

namespace kvdepot::client {
namespace {

// MADV_COLLAPSE, which is newer than Debian 12's C library.
constexpr int kAdviseCollapse = 25;

struct Registry {
  std::mutex mutex;
  std::map<const void*, std::weak_ptr<SharedBuffer>> by_end;
};

Registry& TheRegistry() {
  static auto* const registry = new Registry;  // buffers may outlive static destructors
  return *registry;
}

// Scattered slots miss the TLB on every piece unless they are on huge pages. Shared memory gets
// none by default, but collapsing works all the same, on any range that has one page in it.
absl::Status FaultIn(const MemoryMap& map) {
  const size_t huge_bytes = RoundDown(map.size(), kHugePageBytes);
  for (size_t offset = 0; offset < huge_bytes; offset += kHugePageBytes) {
    madvise(map.data() + offset, 1, MADV_POPULATE_WRITE);
  }
  madvise(map.data(), huge_bytes, kAdviseCollapse);
  if (madvise(map.data(), map.size(), MADV_POPULATE_WRITE) != 0) {
    return SystemError("cannot allocate ", FormatBytes(map.size()), " of shared memory");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<SharedBuffer>> SharedBuffer::Create(size_t bytes) {
  // The kernel does not refuse a memfd that cannot fit. It kills the process that fills it.
  if (bytes > MachineMemoryBytes()) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", FormatBytes(bytes),
                                                     ": this machine has ",
                                                     FormatBytes(MachineMemoryBytes())));
  }
  KVDEPOT_ASSIGN_OR_RETURN(UniqueFd fd,
                           CreateSealedMemfd("kvdepot-kv", std::max<size_t>(bytes, 1)));
  KVDEPOT_ASSIGN_OR_RETURN(MemoryMap map, MemoryMap::Shared(fd.get()));
  KVDEPOT_RETURN_IF_ERROR(FaultIn(map));
  std::shared_ptr<SharedBuffer> buffer(new SharedBuffer(std::move(fd), std::move(map)));
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().by_end.emplace(buffer->data() + buffer->size(), buffer);
  return buffer;
}

std::shared_ptr<SharedBuffer> SharedBuffer::Find(const void* address) {
  std::shared_ptr<SharedBuffer> buffer;
  {
    const std::lock_guard lock(TheRegistry().mutex);
    const auto found = TheRegistry().by_end.upper_bound(address);
    if (found != TheRegistry().by_end.end()) buffer = found->second.lock();
  }
  return buffer && buffer->data() <= address ? buffer : nullptr;
}

SharedBuffer::~SharedBuffer() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().by_end.erase(data() + size());
}

}  // namespace kvdepot::client
