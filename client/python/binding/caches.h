// kvdepot.Finder, Cache and Lease. _native.pyi is their manual.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string>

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
  // As torch and attach spell them.
  std::string device;
  std::string io_backend;
};

void BindCaches(nb::module_& module);

// Its parts that have files of their own.
void BindSequences(nb::module_& module, nb::class_<Finder>& finder);
void BindWatch(nb::module_& module, nb::class_<Finder>& finder);
void BindHostPages(nb::module_& module, nb::class_<Cache, Finder>& cache);

}  // namespace kvdepot::python
