// kvdepot.Transfer, and the layerwise iterator over one. _native.pyi is their manual.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "client/python/binding/calls.h"
#include "client/transfer.h"

namespace kvdepot::python {

struct Transfer {
  Share<client::Transfer> transfer;
  uint32_t tokens;
  uint32_t layers;
  // Gives the worker's current CUDA stream. None on the CPU.
  nb::object current_stream;

  void Release(uint32_t count) const;
  bool WaitForLayers(uint32_t count, std::optional<Duration> timeout) const;
  // Leading tokens held for a store, and a mask for a retrieve.
  nb::object Wait(std::optional<Duration> timeout) const;
  void Cancel(std::optional<Duration> timeout) const;
};

struct Layerwise {
  Transfer transfer;
  uint32_t ticks = 0;

  nb::object Next();
};

cuda::StreamHandle CallForStream(const nb::object& current_stream);

void BindTransfers(nb::module_& module);

}  // namespace kvdepot::python
