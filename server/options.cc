#include "server/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/memory_map.h"
#include "core/base/text.h"
#include "core/base/unix_socket.h"
#include "core/base/version.h"
#include "core/cpu/cpu_device.h"
#include "core/disk/format.h"

namespace kvdepot::server {
namespace {

// More threads than this do not add bandwidth on one socket.
constexpr int kMostDefaultCopyThreads = 16;

// Turns a size into bytes, which must be at least `least` and less than `bound`.
CLI::Validator Size(uint64_t least, uint64_t bound, const std::string& what_bounds) {
  const auto convert = [=](std::string& text) -> std::string {
    const absl::StatusOr<uint64_t> bytes = ParseBytes(text);
    if (!bytes.ok()) return std::string(bytes.status().message());
    if (*bytes < least) return "must be at least " + FormatBytes(least);
    if (*bytes >= bound) {
      return "must be less than " + what_bounds + ", which is " + FormatBytes(bound);
    }
    text = std::to_string(*bytes);
    return "";
  };
  return {convert, ""};
}

CLI::Validator MemorySize(uint64_t least) {
  return Size(least, MachineMemoryBytes(), "this machine's memory");
}

void AddSeconds(CLI::App& app, const std::string& name, Duration& time, const std::string& help) {
  using Seconds = std::chrono::duration<double>;
  app.add_option_function<double>(
         name,
         [name, &time](double seconds) {
           if (std::isnan(seconds) || seconds <= 0 || seconds > 86400) {
             throw CLI::ValidationError(name, "must be above 0, and at most a day");
           }
           time = std::chrono::round<Duration>(Seconds(seconds));
         },
         help)
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(Seconds(time).count()));
}

// The --disk options, as they are given.
class DiskArguments {
 public:
  DiskArguments(CLI::App& app, Options& options) {
    const auto repeated = [&](const char* name, auto& values, const char* type, const char* help) {
      return app.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
    };
    CLI::Option* disk = repeated("--disk", paths_, "DIR",
                                 "A directory to keep chunks in. Repeat it for each drive");
    CLI::Option* size =
        repeated("--disk-size", sizes_, "SIZE",
                 "The most that each may take. Once, or once for each")
            ->transform(Size(disk::Limits::kLeastBytes, disk::Limits::kMostBytes, "the limit"));
    disk->needs(size);
    size->needs(disk);
    repeated("--disk-write-budget", budgets_, "SIZE",
             "The most that is written to each in a day. Once, or once for each. Default: no limit")
        ->transform(Size(1, UINT64_MAX, "the limit"))
        ->needs(disk);
    app.add_flag("--disk-only", options.disk_only,
                 "Keep a chunk in host memory only while it is in use or unwritten")
        ->needs(disk);
    AddSeconds(app, "--disk-timeout", options.disk_timeout,
               "How long a disk may take to answer before it is passed over");
    AddSeconds(app, "--drain-timeout", options.drain_timeout,
               "How long a stop may take to write what is unwritten");
  }

  // Throws what CLI11 does.
  std::vector<DiskOptions> Combine() const {
    if (paths_.size() > Tiers::kMost) {
      throw CLI::ValidationError("--disk", absl::StrCat("the limit is ", Tiers::kMost, " of them"));
    }
    std::vector<DiskOptions> disks;
    std::set<std::filesystem::path> seen;
    for (const std::string& path : paths_) {
      if (path.empty()) throw CLI::ValidationError("--disk", "must not be empty");
      std::error_code ignored;  // opening it will tell
      const auto real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored);
      if (!real.empty() && !seen.insert(real / "").second) {
        throw CLI::ValidationError("--disk", Quoted(path) + " is given twice");
      }
      disks.push_back(
          {.path = path,
           .store = {.size_bytes = Pick("--disk-size", sizes_, disks.size()),
                     .write_bytes_a_day = Pick("--disk-write-budget", budgets_, disks.size())}});
    }
    return disks;
  }

 private:
  uint64_t Pick(const char* name, const std::vector<uint64_t>& values, size_t disk) const {
    if (values.size() <= 1) return values.empty() ? 0 : values.front();
    if (values.size() == paths_.size()) return values[disk];
    throw CLI::ValidationError(
        name, absl::StrCat("is given ", values.size(), " times for ", paths_.size(),
                           " of --disk: give it once, or once for each"));
  }

  std::vector<std::string> paths_;
  std::vector<uint64_t> sizes_;
  std::vector<uint64_t> budgets_;
};

// The --remote options, as they are given.
class RemoteArguments {
 public:
  explicit RemoteArguments(CLI::App& app) {
    CLI::Option* remote =
        app.add_option("--remote", url_,
                       "A Redis or Valkey server or cluster to share chunks through")
            ->envname("KVDEPOT_REMOTE")
            ->type_name("URL");
    app.add_option("--remote-password-file", password_path_, "A file that has its password")
        ->check(CLI::ExistingFile.description(""))
        ->type_name("FILE")
        ->needs(remote);
    app.add_option("--remote-namespace", options_.name_space, "The start of every key there")
        ->type_name("NAME")
        ->capture_default_str()
        ->needs(remote);
    AddSeconds(app, "--remote-timeout", options_.lookup_timeout, "How long a lookup waits for it");
  }

  // Throws what CLI11 does.
  std::optional<redis::Options> Combine() const {
    if (url_.empty()) return std::nullopt;
    redis::Options options = options_;
    const absl::StatusOr<redis::Address> address = redis::Address::Parse(url_);
    if (!address.ok())
      throw CLI::ValidationError("--remote", std::string(address.status().message()));
    options.address = *address;
    if (!password_path_.empty()) options.address.password = ReadPassword();
    const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
    if (options.name_space.empty() || !std::ranges::all_of(options.name_space, plain)) {
      throw CLI::ValidationError("--remote-namespace", "must be letters, digits, '-', '_' and '.'");
    }
    // A client gives up on the daemon after 2 s.
    if (options.lookup_timeout > std::chrono::seconds(1)) {
      throw CLI::ValidationError("--remote-timeout", "must be at most 1");
    }
    return options;
  }

 private:
  std::string ReadPassword() const {
    std::string line;
    std::getline(std::ifstream(password_path_), line);
    const absl::string_view password =
        absl::StripSuffix(absl::StripPrefix(line, "\xEF\xBB\xBF"), "\r");
    if (!password.empty()) return std::string(password);
    throw CLI::ValidationError("--remote-password-file",
                               "cannot be read, or its first line is empty");
  }

  std::string url_;
  std::string password_path_;
  redis::Options options_;
};

}  // namespace

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  Options options;
  options.copy_threads = std::min(UsableCores(), kMostDefaultCopyThreads);
  options.host_bytes = std::min(4 * kGiB, MachineMemoryBytes() / 4);

  CLI::App app("Holds the KV cache of LLM inference workers in host memory and on disk.",
               "kvdepotd");
  app.set_version_flag("--version", std::string("kvdepotd ") + kVersion +
                                        (cuda::IsBuilt() ? " with CUDA" : " without CUDA"));
  app.add_option("--socket", options.socket,
                 "Where to listen. Default: /run/kvdepot/kvdepot.sock for root, else "
                 "/tmp/kvdepot-UID/kvdepot.sock")
      ->envname(kSocketVariable)
      ->type_name("PATH");
  app.add_option("--host-size", options.host_bytes,
                 "Host memory for chunks. Default: 4GiB, or a quarter of the machine's if less")
      ->transform(MemorySize(HostPool::kPageBytes))
      ->type_name("SIZE");
  const CLI::Option* pin_size =
      app.add_option("--pin-size", options.names.pinned_bytes,
                     "The most KV that names may keep from eviction. Default: half of --host-size")
          ->transform(Size(0, UINT64_MAX, "the limit"))
          ->type_name("SIZE");
  app.add_option("--max-names", options.names.names, "The most named sequences")
      ->check(CLI::Range(1, 100'000'000))
      ->capture_default_str();
  app.add_option("--name-size", options.names.token_bytes,
                 "Memory, beside the host pool, that the token ids of names may take. Default: " +
                     FormatBytes(options.names.token_bytes))
      ->transform(MemorySize(0))
      ->type_name("SIZE");
  DiskArguments disk_arguments(app, options);
  RemoteArguments remote_arguments(app);
  app.add_option("--policy", options.policy, "What to evict. default: learnt from the traffic")
      ->check(CLI::IsMember({"default", "lru"}))
      ->capture_default_str();
  app.add_option("--record-trace", options.trace_path,
                 "Append each request to this file, for kvdepot simulate. It has no tokens")
      ->type_name("FILE");
  app.add_option("--copy-threads", options.copy_threads, "Threads that copy for CPU workers")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--cuda-dma-min", options.cuda.dma_min_bytes,
                 "Pieces of this size and above go by DMA, smaller ones by kernel. Default: " +
                     FormatBytes(options.cuda.dma_min_bytes))
      ->transform(MemorySize(0))
      ->type_name("SIZE");
  app.add_option("--cuda-kernel-blocks", options.cuda.kernel_blocks,
                 "Thread blocks that the copy kernel may take from the engine")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.footer("Example: kvdepotd --host-size 64GiB --disk /mnt/nvme/kv --disk-size 2TiB");
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    std::string message = CLI::FailureMessage::simple(failed, error);
    redis::HideLogin(message.data());
    return message;
  });
  // CLI11 takes them last first.
  std::vector<std::string> arguments(std::reverse_iterator(argv + argc),
                                     std::reverse_iterator(argv + 1));
  std::for_each(argv + 1, argv + argc, redis::HideLogin);
  try {
    app.parse(std::move(arguments));
    options.remote = remote_arguments.Combine();
    if (pin_size->empty()) options.names.pinned_bytes = options.host_bytes / 2;
    if (options.names.pinned_bytes > options.host_bytes) {
      throw CLI::ValidationError("--pin-size", "must not be more than --host-size");
    }
    options.disks = disk_arguments.Combine();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return options;
}

}  // namespace kvdepot::server
