// One driver call for each write: a batch cannot go on the default stream, where engines often
// work.

#include "cuda/writer.h"

#include "core/base/status.h"
#include "cuda/context.h"

namespace kvdepot::cuda {
namespace {

class DriverWriter final : public Writer {
 public:
  explicit DriverWriter(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  absl::Status Enqueue(std::span<const Write> writes, StreamHandle handle) const override {
    const Current current(*context_);
    auto* const stream = reinterpret_cast<CUstream>(handle);
    for (const auto [to, from, bytes] : writes) {
      KVDEPOT_RETURN_IF_ERROR(from == 0 ? KVDEPOT_CU(MemsetD8Async, to, 0, bytes, stream)
                                        : KVDEPOT_CU(MemcpyAsync, to, from, bytes, stream));
    }
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Context> context_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(const std::string& device_uuid) {
  KVDEPOT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context, Context::OfUuid(device_uuid));
  return std::make_unique<DriverWriter>(std::move(context));
}

}  // namespace kvdepot::cuda
