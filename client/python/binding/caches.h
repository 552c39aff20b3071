// kvdepot.Finder, Cache and Lease. _native.pyi is their manual.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "client/cache.h"
#include "client/python/binding/calls.h"

namespace kvdepot::python {

struct Finder {
  Share<client::Finder> finder;
};

struct Cache : Finder {
  Cache(const std::shared_ptr<client::Cache>& attached, nb::object stream)
      : Finder{Share<client::Finder>(attached)},
        cache(attached),
        current_stream(std::move(stream)) {}

  Share<client::Cache> cache;
  // As in Transfer.
  nb::object current_stream;
};

void BindCaches(nb::module_& module);

}  // namespace kvdepot::python
