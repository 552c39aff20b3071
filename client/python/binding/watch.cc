// kvdepot.Watch. _native.pyi is its manual.

#include "client/watch.h"

#include <nanobind/stl/vector.h>

#include "client/python/binding/arguments.h"
#include "client/python/binding/caches.h"

namespace kvdepot::python {

void BindWatch(nb::module_& module, nb::class_<Finder>& finder) {
  using nb::handle;
  using nb::literals::operator""_a;
  using Watch = Share<client::Watch>;
  nb::class_<Watch>(module, "Watch")
      .def(
          "add",
          [](const Watch& self, handle tokens, handle salt, handle adapter, handle media,
             handle limit) {
            const PromptArgument prompt(tokens, salt, adapter, media, limit);
            nb::list added;
            for (const auto& [number, range] : Call([&] { return self->Add(prompt.get()); })) {
              added.append(nb::make_tuple(number, range.begin, range.end));
            }
            return added;
          },
          "tokens"_a.none(), nb::kw_only(), "salt"_a = nb::none(), "adapter"_a = nb::none(),
          "media"_a = nb::none(), "limit"_a = nb::none())
      .def("poll", [](const Watch& self) {
        const client::Watch::News news = Call([&] { return self->Poll(); });
        nb::list changes;
        for (const auto& [chunk, on_disk, held] : news.changes) {
          changes.append(nb::make_tuple(chunk, on_disk ? "disk" : "host", held));
        }
        return nb::make_tuple(changes, news.forgotten);
      });
  finder.def("watch", [](const Finder& self) {
    return Watch(Call([&] { return self.finder->NewWatch(); }));
  });
}

}  // namespace kvdepot::python
