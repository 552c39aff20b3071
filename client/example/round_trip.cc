// Stores a prompt's KV from one set of blocks, and retrieves it into another, layer by layer.

#include <algorithm>
#include <iostream>
#include <numeric>

#include "client/client.h"
#include "core/base/status.h"

namespace {

namespace client = kvdepot::client;

constexpr int64_t kLayers = 4;
constexpr int64_t kBlocks = 8;
constexpr int64_t kBlockSize = 16;
constexpr int64_t kWidth = 576;

absl::Status RoundTrip() {
  constexpr size_t kBlockValues = kBlockSize * kWidth;
  constexpr size_t kValues = kLayers * kBlocks * kBlockValues;
  KVDEPOT_ASSIGN_OR_RETURN(const auto memory,
                           client::SharedBuffer::Create(kValues * sizeof(float)));
  const std::span values(reinterpret_cast<float*>(memory->data()), kValues);
  std::iota(values.begin(), values.end(), 0.0F);

  const client::Tensor kv{.data = values.data(),
                          .dtype = "float32",
                          .element_bytes = sizeof(float),
                          .shape = {kLayers, kBlocks, kBlockSize, kWidth}};
  client::AttachOptions options;
  options.identity.model = "example@1";
  options.pools = {{.layout = "layer block token dim", .layers = {{kv}}}};
  KVDEPOT_ASSIGN_OR_RETURN(const client::Client depot, client::Client::Connect());
  KVDEPOT_ASSIGN_OR_RETURN(const auto cache, depot.Attach(options));

  std::vector<uint32_t> tokens(2 * kBlockSize);
  std::iota(tokens.begin(), tokens.end(), 1000);
  const std::vector<uint32_t> from = {0, 1};
  const std::vector<uint32_t> to = {6, 7};

  KVDEPOT_ASSIGN_OR_RETURN(const auto store,
                           cache->Store({.prompt = {.tokens = tokens},
                                         .slots = {kvdepot::Slots::PerBlock(from)},
                                         .released = 0}));
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    // The layer's attention would run here.
    KVDEPOT_RETURN_IF_ERROR(store->Release(layer + 1));
  }
  KVDEPOT_ASSIGN_OR_RETURN(const client::Transfer::Result stored, store->Wait());
  std::cout << "stored " << stored.held_tokens << " tokens\n";

  KVDEPOT_ASSIGN_OR_RETURN(
      const auto retrieve,
      cache->Retrieve({.prompt = {.tokens = tokens}, .slots = {kvdepot::Slots::PerBlock(to)}}));
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    KVDEPOT_ASSIGN_OR_RETURN(const bool landed, retrieve->WaitForLayers(layer + 1));
    const auto blocks = [&](uint32_t first) {
      return values.subspan(((layer * kBlocks) + first) * kBlockValues, 2 * kBlockValues);
    };
    if (!landed || !std::ranges::equal(blocks(from[0]), blocks(to[0]))) {
      return absl::NotFoundError("the prompt did not come back: is kvdepotd running?");
    }
  }
  KVDEPOT_ASSIGN_OR_RETURN(const client::Transfer::Result retrieved, retrieve->Wait());
  std::cout << "retrieved " << retrieved.copied.size() << " tokens\n";
  return cache->Detach();
}

}  // namespace

int main() {
  const absl::Status status = RoundTrip();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
