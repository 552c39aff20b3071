#include "server/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "core/base/memory_map.h"
#include "core/base/text.h"
#include "core/base/unix_socket.h"
#include "core/base/version.h"
#include "core/cpu/cpu_device.h"

namespace kvdepot::server {
namespace {

// More threads than this do not add bandwidth on one socket.
constexpr int kMostDefaultCopyThreads = 16;

// Takes "64GiB", "64Gi", "64G", "64 gb" and "1.5TiB".
CLI::Validator Size() {
  std::map<std::string, double> units{{"b", 1}};
  double decimal = 1;
  double binary = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = decimal *= 1000;
    units[prefix + "i"] = units[prefix + "ib"] = binary *= 1024;
  }
  return CLI::AsNumberWithUnit(units).description("");
}

}  // namespace

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  const uint64_t memory = MachineMemoryBytes();
  Options options;
  options.copy_threads = std::min(UsableCores(), kMostDefaultCopyThreads);
  auto host_bytes = static_cast<double>(std::min(4 * kGiB, memory / 4));
  auto dma_bytes = static_cast<double>(options.cuda.dma_min_bytes);
  const auto fits_memory = [&](const std::string& text) -> std::string {
    const double bytes = std::strtod(text.c_str(), nullptr);
    if (bytes >= 0 && bytes < static_cast<double>(memory)) return "";
    return "must be a size below this machine's memory, which is " + FormatBytes(memory);
  };

  CLI::App app("Holds the KV cache of LLM inference workers in host memory.", "kvdepotd");
  app.set_version_flag("--version", std::string("kvdepotd ") + kVersion +
                                        (cuda::IsBuilt() ? " with CUDA" : " without CUDA"));
  app.add_option("--socket", options.socket,
                 "Where to listen. Default: /run/kvdepot/kvdepot.sock for root, else "
                 "/tmp/kvdepot-UID/kvdepot.sock")
      ->envname(kSocketVariable)
      ->type_name("PATH");
  app.add_option("--host-size", host_bytes,
                 "Host memory for chunks. Default: 4GiB, or a quarter of the machine's if less")
      ->transform(Size())
      ->check(fits_memory)
      ->type_name("SIZE");
  app.add_option("--copy-threads", options.copy_threads, "Threads that copy for CPU workers")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--cuda-dma-min", dma_bytes,
                 "Pieces of this size and above go by DMA, smaller ones by kernel. Default: " +
                     FormatBytes(options.cuda.dma_min_bytes))
      ->transform(Size())
      ->check(fits_memory)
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
  options.host_bytes = static_cast<uint64_t>(host_bytes);
  options.cuda.dma_min_bytes = static_cast<uint64_t>(dma_bytes);
  return options;
}

}  // namespace kvdepot::server
