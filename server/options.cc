#include "server/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "core/base/memory_map.h"
#include "core/base/text.h"
#include "core/base/unix_socket.h"
#include "core/base/version.h"
#include "core/cpu/cpu_device.h"

namespace kvdepot::server {
namespace {

// More threads than this do not add bandwidth on one socket.
constexpr int kMostDefaultCopyThreads = 16;

// Turns a size into bytes, which must be at least `least` and fit in the machine.
CLI::Validator Size(uint64_t least) {
  const auto convert = [least](std::string& text) -> std::string {
    const absl::StatusOr<uint64_t> bytes = ParseBytes(text);
    if (!bytes.ok()) return std::string(bytes.status().message());
    if (*bytes < least) return "must be at least " + FormatBytes(least);
    if (*bytes >= MachineMemoryBytes()) {
      return "must be less than this machine's memory, which is " +
             FormatBytes(MachineMemoryBytes());
    }
    text = std::to_string(*bytes);
    return "";
  };
  return {convert, ""};
}

}  // namespace

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  Options options;
  options.copy_threads = std::min(UsableCores(), kMostDefaultCopyThreads);
  options.host_bytes = std::min(4 * kGiB, MachineMemoryBytes() / 4);

  CLI::App app("Holds the KV cache of LLM inference workers in host memory.", "kvdepotd");
  app.set_version_flag("--version", std::string("kvdepotd ") + kVersion +
                                        (cuda::IsBuilt() ? " with CUDA" : " without CUDA"));
  app.add_option("--socket", options.socket,
                 "Where to listen. Default: /run/kvdepot/kvdepot.sock for root, else "
                 "/tmp/kvdepot-UID/kvdepot.sock")
      ->envname(kSocketVariable)
      ->type_name("PATH");
  app.add_option("--host-size", options.host_bytes,
                 "Host memory for chunks. Default: 4GiB, or a quarter of the machine's if less")
      ->transform(Size(HostPool::kPageBytes))
      ->type_name("SIZE");
  app.add_option("--copy-threads", options.copy_threads, "Threads that copy for CPU workers")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--cuda-dma-min", options.cuda.dma_min_bytes,
                 "Pieces of this size and above go by DMA, smaller ones by kernel. Default: " +
                     FormatBytes(options.cuda.dma_min_bytes))
      ->transform(Size(0))
      ->type_name("SIZE");
  app.add_option("--cuda-kernel-blocks", options.cuda.kernel_blocks,
                 "Thread blocks that the copy kernel may take from the engine")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.footer("Example: kvdepotd --socket /tmp/kv.sock --host-size 64GiB");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return options;
}

}  // namespace kvdepot::server
