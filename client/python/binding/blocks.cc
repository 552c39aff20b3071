#include "client/python/binding/blocks.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "absl/strings/str_cat.h"
#include "client/python/binding/arguments.h"
#include "client/python/binding/caches.h"
#include "client/python/binding/transfers.h"

namespace kvdepot::python {
namespace {

using client::SequenceId;
using nb::handle;
using nb::literals::operator""_a;

// Raised in Python under the same name.
struct OutOfBlocks : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void CheckBlocks(const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) throw OutOfBlocks(std::string(status.message()));
  CheckSlotsFree(status);
}

// Bools are refused, or a mask of finished sequences would be taken for the ids 0 and 1.
SequenceId ReadId(handle value, const char* name = "sequence") {
  const nb::object number =
      nb::steal(PyBool_Check(value.ptr()) ? nullptr : PyNumber_Index(value.ptr()));
  SequenceId id = 0;
  if (number.is_valid() && nb::try_cast(number, id)) return id;
  PyErr_Clear();
  throw std::invalid_argument(absl::StrCat(name, " has the id ", nb::repr(value).c_str(),
                                           ", but an id is an integer from 0 to 2**64 - 1"));
}

// The items of a list, an array or a tensor.
nb::list ReadItems(handle values, const char* name) {
  const nb::object plain =
      nb::hasattr(values, "tolist") ? values.attr("tolist")() : nb::borrow(values);
  if (nb::isinstance<nb::iterable>(plain) && !nb::isinstance<nb::bytes>(plain)) {
    return nb::list(plain);
  }
  throw std::invalid_argument(absl::StrCat(name, " must be a list, an array or a tensor"));
}

std::vector<SequenceId> ReadIds(handle values, const char* name) {
  std::vector<SequenceId> ids;
  for (const handle value : ReadItems(values, name)) ids.push_back(ReadId(value, name));
  return ids;
}

// Converts to a BlockManager::Selection.
std::optional<std::vector<SequenceId>> ReadSelection(handle sequences) {
  if (sequences.is_none()) return std::nullopt;
  return ReadIds(sequences, "sequences");
}

std::optional<uint32_t> ReadMaxBlocks(handle max_blocks) {
  if (max_blocks.is_none()) return std::nullopt;
  return ReadCount(max_blocks, "max_blocks");
}

// `tokens` is one beam's, or has a row for each.
std::vector<PromptArgument> ReadBeams(handle tokens, handle salt, handle adapter, handle media) {
  // Not through the sequence protocol, which a torch tensor lacks.
  const nb::object first = nb::steal(PyObject_GetItem(tokens.ptr(), nb::int_(0).ptr()));
  const bool has_rows = first.is_valid() && PyObject_Length(first.ptr()) >= 0;
  PyErr_Clear();
  std::vector<PromptArgument> beams;
  for (const handle beam : has_rows ? nb::borrow(tokens) : nb::make_tuple(tokens)) {
    beams.emplace_back(beam, salt, adapter, media, nb::none());
  }
  if (beams.empty()) throw std::invalid_argument("tokens has no beams");
  return beams;
}

using python::ToArray;

template <typename T>
nb::object ToArray(client::Table<T> table) {
  return python::ToArray(std::move(table.values), table.shape);
}

void Add(const BlockManager& self, handle sequence, handle context_length, handle beams) {
  const SequenceId id = ReadId(sequence);
  const uint32_t length = ReadCount(context_length, "context_length");
  const uint32_t width = ReadCount(beams, "beams");
  const cuda::StreamHandle stream = CallForStream(self.current_stream);
  Call([&] { return self.manager->Add(id, length, width, stream); }, CheckBlocks);
}

void Free(const BlockManager& self, handle sequence) {
  const SequenceId id = ReadId(sequence);
  Call([&] { return self.manager->Free(id); });
}

nb::object Step(const BlockManager& self, handle finished, handle sequences) {
  const std::vector<SequenceId> leaving = ReadIds(finished, "finished");
  const auto selected = ReadSelection(sequences);
  const cuda::StreamHandle stream = CallForStream(self.current_stream);
  return ToArray(Call([&] { return self.manager->Step(leaving, selected, stream); }, CheckBlocks));
}

void Reorder(const BlockManager& self, handle sequence, handle parents) {
  const SequenceId id = ReadId(sequence);
  std::vector<uint32_t> beams;
  for (const handle parent : ReadItems(parents, "parents")) {
    beams.push_back(ReadCount(parent, "each of parents"));
  }
  Call([&] { return self.manager->Reorder(id, beams); });
}

nb::object Lengths(const BlockManager& self, handle sequences) {
  const auto selected = ReadSelection(sequences);
  return ToArray(Call([&] { return self.manager->Lengths(selected); }));
}

nb::object SlotMapping(const BlockManager& self, handle sequence, handle beam) {
  const SequenceId id = ReadId(sequence);
  const uint32_t index = ReadCount(beam, "beam");
  return ToArray(Call([&] { return self.manager->SlotMapping(id, index); }));
}

nb::object BlockTable(const BlockManager& self, handle sequences, handle max_blocks) {
  const auto selected = ReadSelection(sequences);
  const std::optional<uint32_t> width = ReadMaxBlocks(max_blocks);
  return ToArray(Call([&] { return self.manager->BlockTable(selected, width); }));
}

nb::object PointerTable(const BlockManager& self, handle sequences, handle pool, handle layer,
                        handle max_blocks) {
  const auto selected = ReadSelection(sequences);
  const uint32_t pool_index = ReadCount(pool, "pool");
  const uint32_t layer_index = ReadCount(layer, "layer");
  const std::optional<uint32_t> width = ReadMaxBlocks(max_blocks);
  return ToArray(
      Call([&] { return self.manager->PointerTable(pool_index, layer_index, selected, width); }));
}

void BindSwap(nb::class_<BlockManager>& manager, const char* name,
              decltype(&client::BlockManager::SwapIn) run) {
  manager.def(
      name,
      [run](const BlockManager& self, handle cache, handle sequence, handle tokens, handle salt,
            handle adapter, handle media, handle timeout, handle pin) {
        if (!nb::isinstance<Cache>(cache)) throw std::invalid_argument("cache must be a Cache");
        client::Cache& attached = *nb::cast<const Cache&>(cache).cache.operator->();
        const std::vector<PromptArgument> beams = ReadBeams(tokens, salt, adapter, media);
        const Prompt first = beams.front().get();
        client::BlockManager::Swap swap{.sequence = ReadId(sequence),
                                        .tokens = {},
                                        .salt = first.salt,
                                        .adapter = first.adapter,
                                        .media = first.media,
                                        .timeout = ReadSeconds(timeout, "timeout"),
                                        .stream = CallForStream(self.current_stream)};
        if (!pin.is_none()) swap.name = ReadSequenceName(pin, "name");
        for (const PromptArgument& beam : beams) swap.tokens.push_back(beam.get().tokens);
        return Call([&] { return (self.manager.operator->()->*run)(attached, swap); },
                    run == &client::BlockManager::SwapIn ? CheckBlocks : CheckSlotsFree);
      },
      "cache"_a.none(), "sequence"_a.none(), "tokens"_a.none(), nb::kw_only(),
      "salt"_a = nb::none(), "adapter"_a = nb::none(), "media"_a = nb::none(),
      "timeout"_a = nb::none(), "name"_a = nb::none());
}

}  // namespace

nb::class_<BlockManager> BindBlocks(nb::module_& module, handle error) {
  const nb::exception<OutOfBlocks> out_of_blocks(module, "OutOfBlocks", error);
  const auto sequence = "sequence"_a.none();
  const auto sequences = "sequences"_a = nb::none();
  const auto max_blocks = "max_blocks"_a = nb::none();
  nb::class_<BlockManager> manager(module, "BlockManager");
  manager
      .def_prop_ro("block_size",
                   [](const BlockManager& self) { return self.manager->block_size(); })
      .def_prop_ro("blocks", [](const BlockManager& self) { return self.manager->blocks(); })
      .def_prop_ro("free_blocks",
                   [](const BlockManager& self) {
                     return WithoutGil([&] { return self.manager->FreeBlocks(); });
                   })
      .def_prop_ro("batch",
                   [](const BlockManager& self) {
                     return WithoutGil([&] { return self.manager->Batch(); });
                   })
      .def("add", Add, sequence, "context_length"_a.none(), "beams"_a.none() = 1)
      .def("free", Free, sequence)
      .def("step", Step, "finished"_a.none() = nb::tuple(), nb::kw_only(), sequences)
      .def("reorder", Reorder, sequence, "parents"_a.none())
      .def("lengths", Lengths, sequences)
      .def("slot_mapping", SlotMapping, sequence, "beam"_a.none() = 0)
      .def("block_table", BlockTable, sequences, nb::kw_only(), max_blocks)
      .def("pointer_table", PointerTable, sequences, nb::kw_only(), "pool"_a.none() = 0,
           "layer"_a.none() = 0, max_blocks);
  BindSwap(manager, "swap_out", &client::BlockManager::SwapOut);
  BindSwap(manager, "swap_in", &client::BlockManager::SwapIn);
  return manager;
}

}  // namespace kvdepot::python
