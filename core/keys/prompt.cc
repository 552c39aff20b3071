#include "core/keys/prompt.h"

#include "core/base/limits.h"
#include "core/base/status.h"

namespace kvdepot {

absl::Status Prompt::Check() const {
  if (tokens.size() > kMaxPromptTokens) {
    return InvalidArgument("tokens has ", tokens.size(), " entries, but the limit is ",
                           kMaxPromptTokens);
  }
  if (salt.size() + adapter.size() > kMaxNameBytes) {
    return InvalidArgument("salt and adapter are longer than ", kMaxNameBytes, " bytes");
  }
  size_t media_bytes = 0;
  for (const Media& item : media) {
    if (item.hash.empty()) return InvalidArgument("media at ", item.position, " has an empty hash");
    media_bytes += sizeof(item) + item.hash.size();
  }
  if (media_bytes > kMaxMediaBytes) {
    return InvalidArgument("media takes more than ", kMaxMediaBytes, " bytes: pass hashes");
  }
  return absl::OkStatus();
}

}  // namespace kvdepot
