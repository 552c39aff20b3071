// Unix sockets: where the daemon's are, and packets that carry file descriptors.
#pragma once

#include <sys/un.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/unique_fd.h"

namespace kvdepot {

inline constexpr const char* kSocketVariable = "KVDEPOT_SOCKET";

// Where a daemon that was told no path listens: under /run for root, else in a folder of the
// user's own, which this creates.
absl::StatusOr<std::string> PrepareDefaultSocketPath();

// Where a client that was told no path looks: $KVDEPOT_SOCKET, else the socket of the user's own
// daemon if there is one, else that of root's.
std::string FindSocketPath();

// The socket for descriptors that lies beside the gRPC socket at `socket_path`.
std::string DescriptorSocketPath(std::string_view socket_path);

absl::StatusOr<sockaddr_un> UnixAddress(const std::string& path);

// A socket of `type` that does not block.
absl::StatusOr<UniqueFd> NewUnixSocket(int type);

absl::Status ConnectUnixSocket(int socket, const std::string& path);

// The first byte of each packet on the descriptor socket. docs/protocol.md gives the exchange.
inline constexpr std::string_view kHelloPacket = "H";
inline constexpr std::string_view kMemoryPacket = "M";

// The kernel's limit.
inline constexpr size_t kMaxDescriptorsPerPacket = 253;

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> descriptors;
};

// Neither blocks. Receiving fails when the peer has closed the socket or nothing has arrived.
absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> descriptors);
absl::StatusOr<Packet> ReceivePacket(int socket);

}  // namespace kvdepot
