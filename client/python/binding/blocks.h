// The base of kvdepot.BlockManager. _native.pyi is its manual.
#pragma once

#include <nanobind/nanobind.h>

#include "client/blocks/manager.h"
#include "client/python/binding/calls.h"

namespace kvdepot::python {

struct BlockManager {
  Share<client::BlockManager> manager;
  // As in Transfer.
  nb::object current_stream;
};

// Binds all but the constructor. `error` is kvdepot.Error.
nb::class_<BlockManager> BindBlocks(nb::module_& module, nb::handle error);

}  // namespace kvdepot::python
