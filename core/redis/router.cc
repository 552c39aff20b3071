#include "core/redis/router.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/redis/exchange.h"

namespace kvdepot::redis {
namespace {

constexpr int kMostRedirects = 4;
// Errors that say that a node serves nothing for now.
constexpr std::array kOutOfService = {"CLUSTERDOWN", "LOADING", "MASTERDOWN", "NOAUTH", "BUSY "};

class Routing {
 public:
  Routing(Topology& topology, Purpose purpose)
      : topology_(topology), map_(topology.map()), purpose_(purpose) {}

  const Topology::Map& map() const { return *map_; }
  const absl::Status& status() const { return status_; }

  void Add(Errand::Item item, const std::shared_ptr<Node>& node) {
    const Node::State state = node ? node->state() : Node::State::kDown;
    if (state == Node::State::kDown ||
        (state == Node::State::kSlow && purpose_ != Purpose::kRead)) {
      if (status_.ok()) status_ = absl::UnavailableError("a node is out of service");
      return;
    }
    const auto [place, is_new] = places_.try_emplace(
        std::pair(node->endpoint().host, node->endpoint().port), errands_.size());
    if (is_new) errands_.push_back({.node = node});
    errands_[place->second].items.push_back(item);
  }

  // Whether any call has been redirected.
  bool Run(Deadline deadline) {
    std::vector<Errand> errands = std::exchange(errands_, {});
    places_.clear();
    Exchange(errands, topology_.address(), deadline);
    for (const Errand& errand : errands) {
      // One that has begun to answer a lookup was asked too much, and is not slow.
      const bool begun = errand.items.front().call->reply.kind != Reply::Kind::kNone;
      NoteEnd(*errand.node, errand.status, begun);
      for (const Errand::Item& item : errand.items) {
        if (item.call->reply.kind == Reply::Kind::kError) NoteError(*errand.node, *item.call);
      }
    }
    return !errands_.empty();
  }

 private:
  void NoteEnd(Node& node, const absl::Status& status, bool begun) {
    const bool late = purpose_ == Purpose::kLookup && absl::IsDeadlineExceeded(status);
    if (!status.ok() && !late ? node.NoteDown()
                              : purpose_ == Purpose::kLookup && node.NoteLookup(late && !begun)) {
      topology_.NoteTrouble(node, status);
    }
    if (!status.ok()) status_.Update(WithContext(status, node.endpoint().ToString()));
  }

  void NoteError(Node& node, Call& call) {
    if (const std::optional<Redirect> redirect = ParseRedirect(call.reply, node.endpoint())) {
      if (!redirect->once) topology_.NoteStale();
      Add({.call = &call, .asking = redirect->once},
          redirect->to.numeric() ? map_->NodeAt(redirect->to) : nullptr);
      return;
    }
    const std::string& text = call.reply.text;
    if (absl::StartsWith(text, "READONLY")) topology_.NoteStale();
    const absl::Status error = absl::UnavailableError(Quoted(text.substr(0, 200)));
    if (std::ranges::any_of(kOutOfService,
                            [&](auto code) { return absl::StartsWith(text, code); })) {
      NoteEnd(node, error, /*begun=*/true);
    }
    status_.Update(WithContext(error, node.endpoint().ToString()));
  }

  Topology& topology_;
  const std::shared_ptr<const Topology::Map> map_;
  const Purpose purpose_;
  std::vector<Errand> errands_;
  absl::flat_hash_map<std::pair<std::string, uint16_t>, size_t> places_;
  absl::Status status_;
};

}  // namespace

absl::Status Route(Topology& topology, std::span<Call> calls, Purpose purpose, Deadline deadline,
                   const std::shared_ptr<Node>& only) {
  Routing routing(topology, purpose);
  for (Call& call : calls) routing.Add({&call}, only ? only : routing.map().OwnerOf(call.words[1]));
  for (int redirects = 0; routing.Run(deadline); ++redirects) {
    if (redirects == kMostRedirects)
      return absl::UnavailableError("the nodes redirect in a circle");
  }
  return routing.status();
}

}  // namespace kvdepot::redis
