#include "client/cli/simulate_trace.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace kvdepot::cli {
namespace {

using Json = nlohmann::json;

constexpr size_t kMostLineBytes = 4 * kMiB;

absl::StatusOr<Json> ParseObject(absl::string_view line) {
  try {
    Json json = Json::parse(line);
    if (json.is_object()) return json;
    return InvalidArgument("it is a JSON ", json.type_name(), ", but each line must be an object");
  } catch (const Json::parse_error& error) {
    return InvalidArgument("it is not valid JSON, at column ", error.byte);
  } catch (const Json::out_of_range&) {
    return InvalidArgument("it has a number that is too large");
  }
}

// The ids of its whole blocks.
absl::StatusOr<std::vector<uint64_t>> ParseRequest(absl::string_view line) {
  KVDEPOT_ASSIGN_OR_RETURN(Json request, ParseObject(line));
  const Json& length = request["input_length"];
  const Json& hashes = request["hash_ids"];
  if (length.is_null()) return InvalidArgument("input_length is missing");
  if (hashes.is_null()) return InvalidArgument("hash_ids is missing");
  if (!length.is_number_unsigned() || length.get<uint64_t>() > kMaxPromptTokens) {
    return InvalidArgument("input_length must be an integer from 0 to ", kMaxPromptTokens,
                           ", with no point and no quotes");
  }
  if (!hashes.is_array()) return InvalidArgument("hash_ids must be a list of integers");

  const auto tokens = length.get<uint32_t>();
  const size_t whole = tokens / Trace::kBlockTokens;
  if (hashes.size() != whole && hashes.size() != DivideRoundingUp(tokens, Trace::kBlockTokens)) {
    return InvalidArgument("hash_ids has ", hashes.size(), " ids for an input_length of ", tokens,
                           ", but must have one for each block of ", Trace::kBlockTokens,
                           " tokens");
  }
  std::vector<uint64_t> ids;
  ids.reserve(hashes.size());
  for (const Json& hash : hashes) {
    if (!hash.is_number_integer()) {
      return InvalidArgument("hash_ids[", ids.size(), "] is not an integer of at most 64 bits");
    }
    ids.push_back(hash.get<uint64_t>());
  }
  ids.resize(whole);
  return ids;
}

absl::Status AddLine(absl::string_view line, Trace& trace) {
  if (absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF")).empty()) {
    return absl::OkStatus();
  }
  KVDEPOT_ASSIGN_OR_RETURN(const std::vector<uint64_t> ids, ParseRequest(line));
  if (trace.blocks() + ids.size() > Trace::kMostBlocks) {
    return InvalidArgument("the trace goes past the limit of ", Trace::kMostBlocks, " blocks");
  }
  trace.Add(ids);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Trace> ReadTrace(const std::string& path, Progress& progress) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return SystemError("cannot open ", Quoted(path));
  Trace trace;
  std::string buffer(kMostLineBytes + 1, '\0');
  for (uint64_t number = 1; !file.eof(); ++number) {
    file.getline(buffer.data(), static_cast<std::streamsize>(buffer.size()));
    if (file.bad()) return SystemError("cannot read ", Quoted(path));
    const size_t bytes = file.gcount() - (file.good() ? 1 : 0);
    const absl::Status status =
        file.fail() && !file.eof()
            ? InvalidArgument("it is longer than ", FormatBytes(kMostLineBytes))
            : AddLine({buffer.data(), bytes}, trace);
    if (!status.ok()) return WithContext(status, Quoted(path), ", line ", number);
    if (progress.due()) progress.Show(absl::StrCat("reading line ", number));
  }
  if (trace.requests() == 0) return InvalidArgument(Quoted(path), " has no requests");
  return trace;
}

}  // namespace kvdepot::cli
