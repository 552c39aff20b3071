// kvdepot.Sequences and Sequence. _native.pyi is their manual.

#include "client/python/binding/arguments.h"
#include "client/python/binding/caches.h"

namespace kvdepot::python {
namespace {

using nb::handle;
using nb::literals::operator""_a;
using Sequences = Share<client::Sequences>;

nb::bytes BytesOf(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void BindSequence(nb::module_& module) {
  using client::Sequence;
  nb::class_<Sequence>(module, "Sequence")
      .def_prop_ro("tokens",
                   [](const Sequence& self) {
                     return ToArray(std::vector<int64_t>(self.tokens.begin(), self.tokens.end()));
                   })
      .def_prop_ro("options",
                   [](const Sequence& self) {
                     nb::dict media;
                     for (const Media& item : self.media) {
                       media[nb::int_(item.position)] = BytesOf(item.hash);
                     }
                     nb::dict options;
                     options["salt"] = BytesOf(self.salt);
                     options["adapter"] = BytesOf(self.adapter);
                     options["media"] = media;
                     return options;
                   })
      .def_ro("cached_tokens", &Sequence::cached_tokens)
      .def_ro("storing", &Sequence::storing)
      .def("__repr__", [](const Sequence& self) {
        return nb::str("<Sequence of {} tokens, {} cached>")
            .format(self.tokens.size(), self.cached_tokens);
      });
}

void BindPut(nb::class_<Sequences>& sequences, const char* method,
             decltype(&client::Sequences::Create) put) {
  sequences.def(
      method,
      [put](const Sequences& self, handle name, handle tokens, handle salt, handle adapter,
            handle media, handle limit) {
        const Name read = ReadSequenceName(name, "name");
        const PromptArgument prompt(tokens, salt, adapter, media, limit);
        return Call([&] { return (*self.get().*put)(read, prompt.get()); });
      },
      "name"_a.none(), "tokens"_a.none() = nb::tuple(), nb::kw_only(), "salt"_a = nb::none(),
      "adapter"_a = nb::none(), "media"_a = nb::none(), "limit"_a = nb::none());
}

// For a method that takes only the name.
void BindPlain(nb::class_<Sequences>& sequences, const char* method, auto call) {
  sequences.def(
      method,
      [call](const Sequences& self, handle name) {
        const Name read = ReadSequenceName(name, "name");
        return Call([&] { return (*self.get().*call)(read); });
      },
      "name"_a.none());
}

}  // namespace

void BindSequences(nb::module_& module, nb::class_<Finder>& finder) {
  BindSequence(module);
  nb::class_<Sequences> sequences(module, "Sequences");
  BindPut(sequences, "create", &client::Sequences::Create);
  BindPut(sequences, "update", &client::Sequences::Update);
  BindPlain(sequences, "end_use", &client::Sequences::EndUse);
  BindPlain(sequences, "release", &client::Sequences::Release);
  BindPlain(sequences, "__contains__", &client::Sequences::Contains);
  sequences
      .def(
          "shrink",
          [](const Sequences& self, handle name, handle length) {
            const Name read = ReadSequenceName(name, "name");
            const uint32_t tokens = ReadCount(length, "length");
            return Call([&] { return self->Shrink(read, tokens); });
          },
          "name"_a.none(), "length"_a.none())
      .def(
          "fork",
          [](const Sequences& self, handle parent, handle child) {
            const Name from = ReadSequenceName(parent, "parent");
            const Name to = ReadSequenceName(child, "child");
            return Call([&] { return self->Fork(from, to); });
          },
          "parent"_a.none(), "child"_a.none())
      .def(
          "fetch",
          [](const Sequences& self, handle name, handle timeout) {
            const Name read = ReadSequenceName(name, "name");
            const Duration time = ReadSeconds(timeout, "timeout").value_or(Duration());
            return Call([&] { return self->Fetch(read, time); });
          },
          "name"_a.none(), "timeout"_a = nb::none());
  finder.def_prop_ro("sequences", [](const Finder& self) {
    return Sequences(std::make_shared<client::Sequences>(self.finder->sequences()));
  });
}

}  // namespace kvdepot::python
