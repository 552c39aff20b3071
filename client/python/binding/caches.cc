#include "client/python/binding/caches.h"

#include <nanobind/stl/vector.h>

#include "client/python/binding/arguments.h"
#include "client/python/binding/transfers.h"

namespace kvdepot::python {
namespace {

using nb::literals::operator""_a;
using Lease = Share<client::Lease>;

// A batch of prompts that share their salt and adapter.
class Prompts {
 public:
  Prompts(nb::handle batch, nb::handle salt, nb::handle adapter) {
    if (!nb::isinstance<nb::iterable>(batch)) throw std::invalid_argument("prompts must be a list");
    for (const nb::handle tokens : batch)
      arguments_.emplace_back(tokens, salt, adapter, nb::none(), nb::none());
    for (const PromptArgument& argument : arguments_) prompts_.push_back(argument.get());
  }

  std::span<const Prompt> get() const { return prompts_; }

 private:
  std::vector<PromptArgument> arguments_;
  std::vector<Prompt> prompts_;
};

std::vector<Lease> TakeLeases(const Finder& self, std::span<const Prompt> prompts, nb::handle ttl) {
  const Duration time = ReadSeconds(ttl, "ttl").value_or(client::kDefaultLeaseTime);
  std::vector<Lease> leases;
  for (auto& lease : Call([&] { return self.finder->LeaseBatch(prompts, time); })) {
    leases.emplace_back(std::move(lease));
  }
  return leases;
}

std::variant<uint64_t, client::Lease*> ReadLease(nb::handle lease) {
  uint64_t id = 0;
  if (nb::isinstance<Lease>(lease)) return nb::cast<const Lease&>(lease).operator->();
  if (lease.is_none() || nb::try_cast(lease, id)) return id;
  throw std::invalid_argument("lease must be a Lease, or the id of one");
}

struct TransferArguments {
  nb::handle tokens, slot_mapping, mask, block_ids, salt, adapter, media, limit, lease, released,
      name;
};

Transfer Start(const Cache& self, Direction direction, uint32_t released,
               const TransferArguments& arguments) {
  const bool per_block = !arguments.block_ids.is_none();
  if (per_block != arguments.slot_mapping.is_none()) {
    throw std::invalid_argument("give one of slot_mapping and block_ids");
  }
  const PromptArgument prompt(arguments.tokens, arguments.salt, arguments.adapter, arguments.media,
                              arguments.limit);
  const auto slots = per_block ? ReadSlots(arguments.block_ids, "block_ids")
                               : ReadSlots(arguments.slot_mapping, "slot_mapping");
  client::Request request{.prompt = prompt.get(), .slots = {}};
  for (const std::vector<uint32_t>& pool : slots) {
    request.slots.push_back(per_block ? Slots::PerBlock(pool) : Slots::PerToken(pool));
  }
  const size_t tokens = request.prompt.tokens.size();
  request.skip_tokens = ReadMask(arguments.mask, tokens);
  request.lease = ReadLease(arguments.lease);
  request.released =
      arguments.released.is_none() ? released : ReadCount(arguments.released, "released");
  if (!arguments.name.is_none()) request.name = ReadSequenceName(arguments.name, "name");
  if (request.released > 0) request.stream = CallForStream(self.current_stream);

  auto transfer = Call([&] { return self.cache->Start(direction, request); });
  return {.transfer = Share(std::move(transfer)),
          .tokens = static_cast<uint32_t>(tokens),
          .layers = self.cache->layers(),
          .current_stream = self.current_stream};
}

// `Result` is Transfer or Layerwise.
template <typename Result>
void BindStart(nb::class_<Cache, Finder>& cache, const char* name, Direction direction,
               uint32_t released_by_default) {
  using nb::handle;
  cache.def(
      name,
      [=](const Cache& self, handle tokens, handle slot_mapping, handle mask, handle block_ids,
          handle salt, handle adapter, handle media, handle limit, handle lease, handle released,
          handle sequence) {
        return Result{Start(self, direction, released_by_default,
                            {tokens, slot_mapping, mask, block_ids, salt, adapter, media, limit,
                             lease, released, sequence})};
      },
      "tokens"_a.none(), "slot_mapping"_a = nb::none(), "mask"_a = nb::none(), nb::kw_only(),
      "block_ids"_a = nb::none(), "salt"_a = nb::none(), "adapter"_a = nb::none(),
      "media"_a = nb::none(), "limit"_a = nb::none(), "lease"_a = nb::none(),
      "released"_a = nb::none(), "name"_a = nb::none());
}

void BindLease(nb::module_& module) {
  const auto release = [](const Lease& self) { WithoutGil([&] { self->Release(); }); };
  nb::class_<Lease>(module, "Lease")
      .def_prop_ro("tokens", [](const Lease& self) { return self->tokens(); })
      .def_prop_ro("host_tokens", [](const Lease& self) { return self->hit().host_tokens; })
      .def_prop_ro("disk_tokens", [](const Lease& self) { return self->hit().disk_tokens; })
      .def_prop_ro("remote_tokens", [](const Lease& self) { return self->hit().remote_tokens; })
      .def_prop_ro("id", [](const Lease& self) { return self->id(); })
      .def("release", release)
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [=](const Lease& self, const nb::args&) { release(self); });
}

void BindHit(nb::module_& module) {
  using client::Hit;
  nb::class_<Hit>(module, "Hit")
      .def_ro("tokens", &Hit::tokens)
      .def_ro("host_tokens", &Hit::host_tokens)
      .def_ro("disk_tokens", &Hit::disk_tokens)
      .def_ro("remote_tokens", &Hit::remote_tokens)
      .def("__repr__", [](const Hit& self) {
        return nb::str("Hit(tokens={}, host_tokens={}, disk_tokens={}, remote_tokens={})")
            .format(self.tokens, self.host_tokens, self.disk_tokens, self.remote_tokens);
      });
}

// Binds `ask` for one prompt as `name`, and for many as `batch_name`.
void BindHits(nb::class_<Finder>& finder, const char* name, const char* batch_name,
              decltype(&client::Finder::LocateBatch) ask) {
  using nb::handle;
  const auto hits = [ask](const Finder& self, std::span<const Prompt> prompts) {
    return Call([&] { return (self.finder.operator->()->*ask)(prompts); });
  };
  finder.def(
      name,
      [=](const Finder& self, handle tokens, handle salt, handle adapter, handle media,
          handle limit) {
        const PromptArgument argument(tokens, salt, adapter, media, limit);
        return client::Hit(hits(self, std::array{argument.get()}).front());
      },
      "tokens"_a.none(), nb::kw_only(), "salt"_a = nb::none(), "adapter"_a = nb::none(),
      "media"_a = nb::none(), "limit"_a = nb::none());
  finder.def(
      batch_name,
      [=](const Finder& self, handle batch, handle salt, handle adapter) {
        return hits(self, Prompts(batch, salt, adapter).get());
      },
      "prompts"_a, nb::kw_only(), "salt"_a = nb::none(), "adapter"_a = nb::none());
}

void BindFinder(nb::module_& module) {
  using nb::handle;
  const auto salt_argument = "salt"_a = nb::none();
  const auto adapter_argument = "adapter"_a = nb::none();
  const auto media_argument = "media"_a = nb::none();
  const auto limit_argument = "limit"_a = nb::none();
  const auto ttl_argument = "ttl"_a = nb::none();
  nb::class_<Finder> finder(module, "Finder");
  BindSequences(module, finder);
  BindWatch(module, finder);
  BindHits(finder, "locate", "locate_batch", &client::Finder::LocateBatch);
  BindHits(finder, "prefetch", "prefetch_batch", &client::Finder::PrefetchBatch);
  finder
      .def_prop_ro("key_space",
                   [](const Finder& self) {
                     const std::string& bytes = self.finder->key_space();
                     return nb::bytes(bytes.data(), bytes.size());
                   })
      .def(
          "lookup",
          [](const Finder& self, handle tokens, handle salt, handle adapter, handle media,
             handle limit) {
            const PromptArgument prompt(tokens, salt, adapter, media, limit);
            return Call([&] { return self.finder->Lookup(prompt.get()); });
          },
          "tokens"_a.none(), nb::kw_only(), salt_argument, adapter_argument, media_argument,
          limit_argument)
      .def(
          "lookup_batch",
          [](const Finder& self, handle batch, handle salt, handle adapter) {
            const Prompts prompts(batch, salt, adapter);
            return Call([&] { return self.finder->LookupBatch(prompts.get()); });
          },
          "prompts"_a, nb::kw_only(), salt_argument, adapter_argument)
      .def(
          "lease",
          [](const Finder& self, handle tokens, handle salt, handle adapter, handle media,
             handle limit, handle ttl) {
            const PromptArgument argument(tokens, salt, adapter, media, limit);
            const Prompt prompt = argument.get();
            return TakeLeases(self, {&prompt, 1}, ttl).front();
          },
          "tokens"_a.none(), nb::kw_only(), salt_argument, adapter_argument, media_argument,
          limit_argument, ttl_argument)
      .def(
          "lease_batch",
          [](const Finder& self, handle batch, handle salt, handle adapter, handle ttl) {
            return TakeLeases(self, Prompts(batch, salt, adapter).get(), ttl);
          },
          "prompts"_a, nb::kw_only(), salt_argument, adapter_argument, ttl_argument);
}

}  // namespace

void BindCaches(nb::module_& module) {
  BindHit(module);
  BindLease(module);
  BindFinder(module);

  const auto detach = [](const Cache& self) {
    Call([&] { return self.cache->Detach(); }, CheckSlotsFree);
  };
  nb::class_<Cache, Finder> cache(module, "Cache");
  cache.def_prop_ro("layers", [](const Cache& self) { return self.cache->layers(); })
      .def("detach", detach)
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [=](const Cache& self, const nb::args&) { detach(self); });
  BindHostPages(module, cache);
  BindStart<Transfer>(cache, "store", Direction::kStore, client::kAllLayers);
  BindStart<Transfer>(cache, "retrieve", Direction::kRetrieve, client::kAllLayers);
  BindStart<Layerwise>(cache, "store_layer", Direction::kStore, 0);
  BindStart<Layerwise>(cache, "retrieve_layer", Direction::kRetrieve, client::kAllLayers);
}

}  // namespace kvdepot::python
