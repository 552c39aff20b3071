#include "client/python/binding/transfers.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "client/python/binding/arguments.h"

namespace kvdepot::python {
namespace {

using nb::literals::operator""_a;

nb::object MaskOf(TokenRange retrieved, uint32_t tokens) {
  auto* flags = new bool[tokens]();
  const nb::capsule owner(flags, [](void* data) noexcept { delete[] static_cast<bool*>(data); });
  std::fill(flags + std::min(retrieved.begin, tokens), flags + std::min(retrieved.end, tokens),
            true);
  return nb::ndarray<nb::numpy, bool>(flags, {tokens}, owner).cast();
}

}  // namespace

cuda::StreamHandle CallForStream(const nb::object& current_stream) {
  return current_stream.is_none() ? 0 : nb::cast<cuda::StreamHandle>(current_stream());
}

void Transfer::Release(uint32_t count) const {
  const cuda::StreamHandle stream = CallForStream(current_stream);
  Call([&] { return transfer->Release(count, stream); });
}

bool Transfer::WaitForLayers(uint32_t count, std::optional<Duration> timeout) const {
  return Call([&] { return transfer->WaitForLayers(count, timeout); }, CheckSlotsFree);
}

nb::object Transfer::Wait(std::optional<Duration> timeout) const {
  const auto result = Call([&] { return transfer->Wait(timeout); }, CheckSlotsFree);
  return transfer->direction() == Direction::kStore ? nb::int_(result.held_tokens)
                                                    : MaskOf(result.copied, tokens);
}

void Transfer::Cancel(std::optional<Duration> timeout) const {
  Call([&] { return transfer->Cancel(timeout); }, CheckSlotsFree);
}

// A tick that raises is not counted, so it can be tried again.
nb::object Layerwise::Next() {
  const bool store = transfer.transfer->direction() == Direction::kStore;
  const uint32_t tick = ticks + 1;
  const uint32_t last = transfer.layers + (store ? 1 : 2);
  nb::object value = nb::none();
  if (tick > last) throw nb::stop_iteration();
  if (tick == last) {
    value = transfer.Wait(std::nullopt);
  } else if (tick > transfer.layers) {
    Call([&] { return transfer.transfer->Wait(); }, CheckSlotsFree);
  } else if (store) {
    transfer.Release(tick);
  } else {
    transfer.WaitForLayers(tick, std::nullopt);
  }
  ticks = tick;
  return value;
}

void BindTransfers(nb::module_& module) {
  const auto timeout = "timeout"_a = nb::none();
  const auto read = [](nb::handle seconds) { return ReadSeconds(seconds, "timeout"); };

  nb::class_<Transfer>(module, "Transfer", nb::is_generic())
      .def(
          "wait",
          [=](const Transfer& self, nb::handle seconds) { return self.Wait(read(seconds)); },
          timeout)
      .def("poll", [](const Transfer& self) { return Call([&] { return self.transfer->Poll(); }); })
      .def(
          "cancel", [=](const Transfer& self, nb::handle seconds) { self.Cancel(read(seconds)); },
          timeout)
      .def(
          "release",
          [](const Transfer& self, nb::handle layers) {
            self.Release(ReadCount(layers, "layers"));
          },
          "layers"_a)
      .def(
          "wait_for_layers",
          [=](const Transfer& self, nb::handle layers, nb::handle seconds) {
            return self.WaitForLayers(ReadCount(layers, "layers"), read(seconds));
          },
          "layers"_a, timeout)
      .def(
          "wait_for_accept",
          [=](const Transfer& self, nb::handle seconds) {
            const std::optional<Duration> limit = read(seconds);
            const TokenRange tokens =
                Call([&] { return self.transfer->WaitForAccept(limit); }, CheckSlotsFree);
            return nb::handle(reinterpret_cast<PyObject*>(&PyRange_Type))(tokens.begin, tokens.end);
          },
          timeout);

  const auto cancel = [=](Layerwise& self, nb::handle seconds) {
    self.transfer.Cancel(read(seconds));
  };
  nb::class_<Layerwise>(module, "Layerwise", nb::is_generic())
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", &Layerwise::Next)
      .def("cancel", cancel, timeout)
      .def("close", cancel, timeout)
      .def_ro("transfer", &Layerwise::transfer);
}

}  // namespace kvdepot::python
