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

namespace kvdepot::python {

namespace nb = nanobind;

uint32_t ReadCount(nb::handle value, const char* name);

// None gives none.
std::optional<Duration> ReadSeconds(nb::handle value, const char* name);

// A str as UTF-8, or bytes. None is empty.
std::string ReadName(nb::handle value, const char* name);

// From a list, an array or a tensor, or from a list of those with one for each pool. Negative ones,
// which stand for skipped tokens, wrap around.
std::vector<std::vector<uint32_t>> ReadSlots(nb::handle values, const char* name);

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

// Takes a tensor by DLPack. `owners` gets what keeps its memory alive.
client::Tensor ReadTensor(nb::handle tensor, size_t layer, std::vector<nb::ndarray<>>& owners);

}  // namespace kvdepot::python
