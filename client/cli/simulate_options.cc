#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/simulate.h"
#include "core/base/basics.h"
#include "core/base/text.h"

namespace kvdepot::cli {
namespace {

constexpr uint64_t kMostTokenBytes = kGiB;
constexpr uint64_t kMostTokens = uint64_t{1} << 53U;

// These turn their text into a plain number, or say what is wrong with it.

std::string ToTokens(std::string& text) {
  uint64_t tokens = 0;
  if (!absl::SimpleAtoi(text, &tokens) || tokens > kMostTokens) {
    return Quoted(text) + " is not a number of tokens such as 1024000";
  }
  text = absl::StrCat(tokens);
  return "";
}

std::string ToBytes(std::string& text) {
  const absl::StatusOr<uint64_t> bytes = ParseBytes(text);
  if (bytes.ok()) text = absl::StrCat(*bytes);
  return std::string(bytes.status().message());
}

std::string ShapeToBytes(std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::ByAnyChar("xX"));
  uint64_t bytes = 2;  // K and V
  for (const std::string& part : parts) {
    uint32_t factor = 0;
    if (parts.size() != 4 || !absl::SimpleAtoi(part, &factor)) {
      return Quoted(text) + " is not LAYERSxKV_HEADSxHEAD_SIZExELEMENT_BYTES, such as 32x8x128x2";
    }
    bytes = std::min(bytes * factor, kMostTokenBytes + 1);
  }
  text = absl::StrCat(bytes);
  return "";
}

std::string CheckTokenBytes(const std::string& text) {
  const uint64_t bytes = std::stoull(text);
  if (bytes > 0 && bytes <= kMostTokenBytes) return "";
  return "a token must take from 1 B to " + FormatBytes(kMostTokenBytes);
}

}  // namespace

CLI::App* AddSimulate(CLI::App& app, SimulateOptions& options) {
  CLI::App* command =
      app.add_subcommand("simulate", "Replay a trace, and show what a cache would hit");
  command
      ->add_option("TRACE", options.trace,
                   "JSON lines with input_length and hash_ids, as kvdepotd --record-trace writes")
      ->required()
      ->type_name("");
  const auto add = [&](const char* name, auto& value, const char* type, auto convert,
                       const char* help) {
    return command->add_option(name, value, help)
        ->type_name(type)
        ->transform(CLI::Validator(convert, ""))
        ->allow_extra_args(false);
  };
  CLI::Option* tokens = add("--capacity-tokens", options.capacity_tokens, "N", ToTokens,
                            "Room in tokens. Repeat it for more. Default: doubling until all fits");
  add("--capacity-bytes", options.capacity_bytes, "SIZE", ToBytes,
      "Room in bytes, for a model of --shape or --token-bytes. Repeat it for more")
      ->excludes(tokens);
  CLI::Option* shape = add("--shape", options.token_bytes, "LxHxDxB", ShapeToBytes,
                           "The model's layers, KV heads, head size and element bytes")
                           ->check(CheckTokenBytes);
  add("--token-bytes", options.token_bytes, "SIZE", ToBytes,
      "The model's KV for one token, in all layers")
      ->check(CheckTokenBytes)
      ->excludes(shape);
  command->add_option("--policy", options.policy, "As for kvdepotd")
      ->check(CLI::IsMember({"default", "lru"}))
      ->capture_default_str();
  command->add_flag("--compare", options.compare, "Also replay LRU and the optimum");
  command->add_option("--svg", options.svg, "Draw hit ratio against capacity. Implies --compare")
      ->type_name("FILE");
  command->add_flag("--json", options.json, "Print JSON");
  command->footer(
      "Only whole blocks of 512 tokens count, in the figures and in the capacity.\n"
      "Example: kvdepot simulate trace.jsonl --capacity-bytes 128GiB --shape 32x8x128x2 --compare");
  command->callback([&options] {
    if (!options.capacity_bytes.empty() && options.token_bytes == 0) {
      throw CLI::ValidationError("--capacity-bytes", "needs --shape or --token-bytes");
    }
  });
  return command;
}

}  // namespace kvdepot::cli
