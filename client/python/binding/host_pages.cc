// The host pages of kvdepot.Cache, and LayerCounter. _native.pyi is their manual.

#include <nanobind/stl/string.h>

#include "client/layer_counter.h"
#include "client/python/binding/arguments.h"
#include "client/python/binding/caches.h"
#include "client/python/binding/transfers.h"

namespace kvdepot::python {
namespace {

using nb::handle;
using nb::literals::operator""_a;
using LayerCounter = Share<client::LayerCounter>;

Transfer CopyPages(const Cache& self, Direction direction, const PageCopy& copy) {
  const cuda::StreamHandle stream = CallForStream(self.current_stream);
  return {.transfer = Share(Call([&] { return self.cache->CopyPages(direction, copy, stream); })),
          .tokens = static_cast<uint32_t>(copy.pages.size()),
          .layers = self.cache->layers(),
          .current_stream = self.current_stream};
}

Transfer Writeback(const Cache& self, handle src, handle dst, handle block_quota) {
  return CopyPages(self, Direction::kStore,
                   {.blocks = ReadBlocks(src, "src"),
                    .pages = ReadPageHandles(dst, "dst"),
                    .block_quota = ReadOptionalCount(block_quota, "block_quota")});
}

Transfer Loadback(const Cache& self, handle src, handle dst, handle layer, handle counter) {
  if (!counter.is_none() && !nb::isinstance<LayerCounter>(counter)) {
    throw std::invalid_argument("counter must be a LayerCounter");
  }
  const std::optional<uint32_t> only = ReadOptionalCount(layer, "layer");
  Transfer load = CopyPages(
      self, Direction::kRetrieve,
      {.blocks = ReadBlocks(dst, "dst"), .pages = ReadPageHandles(src, "src"), .layer = only});
  if (!counter.is_none()) nb::cast<const LayerCounter&>(counter)->Add(load.transfer.get(), only);
  return load;
}

nb::object AllocHost(const Cache& self, handle n) {
  const auto handles = self.cache->host_pages().Allocate(ReadCount(n, "n"));
  return handles ? ToArray(std::vector<int64_t>(handles->begin(), handles->end())) : nb::none();
}

}  // namespace

void BindHostPages(nb::module_& module, nb::class_<Cache, Finder>& cache) {
  nb::class_<LayerCounter>(module, "LayerCounter")
      .def("__init__",
           [](LayerCounter* self) {
             new (self) LayerCounter(std::make_shared<client::LayerCounter>());
           })
      .def_prop_ro("done", [](const LayerCounter& self) { return self->Done(); })
      .def(
          "wait",
          [](const LayerCounter& self, handle layer, handle timeout) {
            const uint32_t number = ReadCount(layer, "layer");
            const std::optional<Duration> time = ReadSeconds(timeout, "timeout");
            return Call([&] { return self->Wait(number, time); }, CheckSlotsFree);
          },
          "layer"_a.none(), "timeout"_a = nb::none());

  cache.def("alloc_host", AllocHost, "n"_a.none())
      .def(
          "free_host",
          [](const Cache& self, handle pages) {
            Check(self.cache->host_pages().Free(ReadPageHandles(pages, "pages")));
          },
          "pages"_a.none())
      .def("host_available", [](const Cache& self) { return self.cache->host_pages().available(); })
      .def_prop_ro("page_size", [](const Cache& self) { return self.cache->page_size(); })
      .def_prop_ro("num_layers", [](const Cache& self) { return self.cache->layers(); })
      .def_prop_ro("host_layout", [](const Cache& /*self*/) { return "layer_first"; })
      .def_ro("device", &Cache::device)
      .def_ro("io_backend", &Cache::io_backend)
      .def("writeback", Writeback, "src"_a.none(), "dst"_a.none(), "block_quota"_a = nb::none())
      .def("loadback", Loadback, "src"_a.none(), "dst"_a.none(), "layer"_a = nb::none(),
           nb::kw_only(), "counter"_a = nb::none());
}

}  // namespace kvdepot::python
