#include "core/base/unix_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "core/base/status.h"

namespace kvdepot {
namespace {

constexpr const char* kSystemFolder = "/run/kvdepot";
constexpr const char* kSocketName = "/kvdepot.sock";

// Not $XDG_RUNTIME_DIR, which a login shell has and the same user's cron job or container has not.
std::string UserFolder() { return absl::StrCat("/tmp/kvdepot-", geteuid()); }

// Anyone can create a name in /tmp, so a folder there counts only if no one else controls it.
bool IsOwnFolder(const std::string& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
         (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// A message of one buffer, with room for the most descriptors that it can carry.
struct Message {
  Message(void* bytes, size_t size) : data{.iov_base = bytes, .iov_len = size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec data;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptorsPerPacket * sizeof(int))> control{};
};

}  // namespace

absl::StatusOr<std::string> PrepareDefaultSocketPath() {
  const bool root = geteuid() == 0;
  const std::string folder = root ? kSystemFolder : UserFolder();
  if (mkdir(folder.c_str(), root ? 0755 : 0700) != 0 && errno != EEXIST) {
    return SystemError("cannot create ", folder, " (name another place with --socket)");
  }
  if (!root && !IsOwnFolder(folder)) {
    return FailedPrecondition(folder, " is not a folder of this user's alone: remove it, or ",
                              "name another place with --socket");
  }
  return folder + kSocketName;
}

std::string FindSocketPath() {
  if (const char* path = std::getenv(kSocketVariable); path != nullptr && *path != '\0') {
    return path;
  }
  std::string own = UserFolder() + kSocketName;
  if (IsOwnFolder(UserFolder()) && access(own.c_str(), F_OK) == 0) return own;
  return absl::StrCat(kSystemFolder, kSocketName);
}

std::string DescriptorSocketPath(std::string_view socket_path) {
  return std::string(socket_path) + ".fd";
}

absl::StatusOr<sockaddr_un> UnixAddress(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return InvalidArgument("the socket path '", path, "' has ", path.size(),
                           " bytes, but Linux allows 1 to ", sizeof(address.sun_path) - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

absl::StatusOr<UniqueFd> NewUnixSocket(int type) {
  UniqueFd fd(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return SystemError("cannot create a socket");
  return fd;
}

absl::Status ConnectUnixSocket(int socket, const std::string& path) {
  KVDEPOT_ASSIGN_OR_RETURN(const sockaddr_un address, UnixAddress(path));
  if (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return SystemError("cannot connect to ", path);
  }
  return absl::OkStatus();
}

absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> descriptors) {
  Message message(const_cast<char*>(bytes.data()), bytes.size());
  message.header.msg_controllen = 0;
  if (!descriptors.empty()) {
    message.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(control), descriptors.data(), descriptors.size_bytes());
  }
  if (sendmsg(socket, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return SystemError("cannot send on the descriptor socket");
  }
  return absl::OkStatus();
}

absl::StatusOr<Packet> ReceivePacket(int socket) {
  std::array<char, 64> bytes{};
  Message message(bytes.data(), bytes.size());
  const ssize_t size = recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return SystemError("cannot receive on the descriptor socket");

  Packet packet{.bytes = std::string(bytes.data(), static_cast<size_t>(size)), .descriptors = {}};
  const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    std::vector<int> fds((control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(control), fds.size() * sizeof(int));
    for (const int fd : fds) packet.descriptors.emplace_back(fd);
  }
  if ((message.header.msg_flags & MSG_CTRUNC) != 0) {
    return absl::ResourceExhaustedError("out of file descriptors: raise RLIMIT_NOFILE");
  }
  if (size == 0) return absl::UnavailableError("the descriptor socket was closed");
  return packet;
}

}  // namespace kvdepot
