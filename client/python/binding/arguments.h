// Reading Python arguments. Each function raises a ValueError that names the argument.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/tensor.h"
#include "core/base/basics.h"
#include "core/keys/prompt.h"
#include "core/layout/page_copy.h"
#include "core/names/name.h"

namespace kvdepot::python {

namespace nb = nanobind;

uint32_t ReadCount(nb::handle value, const char* name);

// None gives none, in both.
std::optional<uint32_t> ReadOptionalCount(nb::handle value, const char* name);
std::optional<Duration> ReadSeconds(nb::handle value, const char* name);

// A str as UTF-8, or bytes. None is empty.
std::string ReadName(nb::handle value, const char* name);

// From a list, an array or a tensor, or from a list of those with one for each pool. Negative ones,
// which stand for skipped tokens, wrap around.
std::vector<std::vector<uint32_t>> ReadSlots(nb::handle values, const char* name);

// From a list, an array or a tensor.
std::vector<uint32_t> ReadBlocks(nb::handle values, const char* name);
std::vector<PageHandle> ReadPageHandles(nb::handle values, const char* name);

// From a kvdepot.Name.
Name ReadSequenceName(nb::handle value, const char* name);

// How many of `tokens` the leading Falses of a mask skip. None skips none.
uint32_t ReadMask(nb::handle mask, size_t tokens);

// Owns what a Prompt points to.
class PromptArgument {
 public:
  PromptArgument(nb::handle tokens, nb::handle salt, nb::handle adapter, nb::handle media,
                 nb::handle limit);

  Prompt get() const {
    return {
        .tokens = tokens_, .salt = salt_, .adapter = adapter_, .media = media_, .limit = limit_};
  }

 private:
  std::vector<uint32_t> tokens_;
  std::string salt_;
  std::string adapter_;
  std::vector<Media> media_;
  uint32_t limit_ = UINT32_MAX;
};

// A NumPy array that owns `values`. With no `shape`, it has one axis.
template <typename T>
nb::object ToArray(std::vector<T> values, std::vector<size_t> shape = {}) {
  if (shape.empty()) shape.push_back(values.size());
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned,
                          [](void* held) noexcept { delete static_cast<std::vector<T>*>(held); });
  return nb::ndarray<nb::numpy, T>(owned->data(), shape.size(), shape.data(), owner).cast();
}

// Takes a tensor by DLPack. `owners` gets what keeps its memory alive.
client::Tensor ReadTensor(nb::handle tensor, size_t layer, std::vector<nb::ndarray<>>& owners);

}  // namespace kvdepot::python
