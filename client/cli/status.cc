#include "client/cli/status.h"

#include "absl/strings/str_format.h"
#include "client/client.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/unix_socket.h"

namespace kvdepot::cli {
namespace {

double Percent(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

void PrintText(const v1::StatusResponse& status) {
  const v1::HostPoolStatus& pool = status.host_pool();
  const v1::Totals& totals = status.totals();
  absl::PrintF("kvdepotd %s, pid %d, up %d s, built %s CUDA\n", status.version(), status.pid(),
               status.uptime_seconds(), status.built_with_cuda() ? "with" : "without");
  absl::PrintF("host pool   %s of %s used (%.0f%%)%s\n", FormatBytes(pool.used_bytes()),
               FormatBytes(pool.size_bytes()), Percent(pool.used_bytes(), pool.size_bytes()),
               pool.faulted_bytes() < pool.size_bytes()
                   ? absl::StrCat(", still growing: ", FormatBytes(pool.faulted_bytes()))
                   : "");
  absl::PrintF("chunks      %d held, %d in use, %d evicted\n", status.chunks(),
               status.pinned_chunks(), totals.evicted_chunks());
  absl::PrintF("lookups     %d of %d tokens hit (%.1f%%)\n", totals.hit_tokens(),
               totals.asked_tokens(), Percent(totals.hit_tokens(), totals.asked_tokens()));
  absl::PrintF("leases      %d in force, %d expired\n", status.leases(), totals.expired_leases());
  absl::PrintF("stored      %d tokens, %s; %d tokens dropped, %d abandoned\n",
               totals.stored_tokens(), FormatBytes(totals.stored_bytes()), totals.dropped_tokens(),
               totals.abandoned_tokens());
  absl::PrintF("retrieved   %d tokens, %s\n", totals.retrieved_tokens(),
               FormatBytes(totals.retrieved_bytes()));
  for (const v1::DeviceStatus& device : status.devices()) {
    absl::PrintF("device      %s%s\n", device.name(),
                 device.pinned_bytes() > 0
                     ? absl::StrCat(", ", FormatBytes(device.pinned_bytes()), " pinned")
                     : "");
  }
  for (const v1::AttachmentStatus& worker : status.attachments()) {
    absl::PrintF("worker      %s: %s, %s on %s, %d transfers in flight\n", Quoted(worker.worker()),
                 Quoted(worker.model()), FormatBytes(worker.mapped_bytes()), worker.device(),
                 worker.transfers());
  }
}

}  // namespace

absl::Status PrintStatus(const std::string& socket, bool json) {
  const std::string path = socket.empty() ? FindSocketPath() : socket;
  KVDEPOT_ASSIGN_OR_RETURN(const client::Client client,
                           client::Client::Connect({.socket = path, .log = false}));
  const absl::StatusOr<v1::StatusResponse> status = client.Status();
  KVDEPOT_RETURN_IF_ERROR(WithContext(status.status(), "no daemon serves ", path));
  if (json) {
    absl::PrintF("%s\n", client::ToJson(*status));
  } else {
    PrintText(*status);
  }
  return absl::OkStatus();
}

}  // namespace kvdepot::cli
