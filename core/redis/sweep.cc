#include "core/redis/sweep.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/redis/exchange.h"
#include "core/redis/router.h"

namespace kvdepot::redis {

absl::Status Sweep::Run(absl::FunctionRef<void()> between) {
  KVDEPOT_ASSIGN_OR_RETURN(std::vector<std::shared_ptr<Node>> nodes, ListNodes());
  // A key may move from a node that is yet to be scanned to one that has been.
  const uint32_t passes = topology_.map()->clustered ? 2 : 1;
  absl::Status status;
  for (uint32_t pass = 0; pass < passes; ++pass) {
    const auto is_due = [&](const std::shared_ptr<Node>& node) {
      return progress_[node->endpoint().ToString()].passes == pass;
    };
    for (; std::ranges::any_of(nodes, is_due); between()) status.Update(Step(nodes, pass));
  }
  return status;
}

absl::StatusOr<std::vector<std::shared_ptr<Node>>> Sweep::ListNodes() {
  const std::shared_ptr<const Topology::Map> map = topology_.map();
  absl::Status status = absl::UnavailableError("it is out of reach");
  for (const std::shared_ptr<Node>& asked : map->primaries) {
    if (!map->clustered) return map->primaries;
    Call call{{"CLUSTER", "NODES"}};
    status = Route(topology_, {&call, 1}, Purpose::kRead, Clock::now() + kCallTime, asked);
    std::vector<std::shared_ptr<Node>> nodes;
    for (const Endpoint& endpoint : ParsePrimaries(call.reply, asked->endpoint())) {
      if (endpoint.numeric()) nodes.push_back(map->NodeAt(endpoint));
    }
    if (!nodes.empty()) return nodes;
    status.Update(absl::UnavailableError("it names no nodes"));
  }
  return status;
}

absl::Status Sweep::Step(std::vector<std::shared_ptr<Node>>& nodes, uint32_t pass) {
  std::vector<Call> scans(nodes.size());
  std::vector<Errand> errands;
  for (const std::shared_ptr<Node>& node : nodes) {
    const Progress& progress = progress_[node->endpoint().ToString()];
    if (progress.passes != pass) continue;
    Call& scan = scans[errands.size()];
    scan.words = {"SCAN", progress.cursor, "MATCH", pattern_, "COUNT", "1000"};
    errands.push_back({.node = node, .items = {{&scan}}});
  }
  Exchange(errands, topology_.address(), Clock::now() + kCallTime);

  absl::Status first_error;
  for (size_t i = 0; i < errands.size(); ++i) {
    const std::string name = errands[i].node->endpoint().ToString();
    const Reply& reply = scans[i].reply;
    absl::Status status = errands[i].status;
    if (reply.elements.size() == 2) {
      std::vector<Call> unlinks;
      for (const Reply& key : reply.elements[1].elements) unlinks.push_back({{"UNLINK", key.text}});
      status = Route(topology_, unlinks, Purpose::kRead, Clock::now() + kCallTime);
    } else {
      status.Update(absl::UnavailableError("a scan was answered with " + Quoted(reply.text)));
    }
    if (status.ok()) {
      Progress& progress = progress_[name];
      progress.cursor = reply.elements[0].text;
      if (progress.cursor == "0") ++progress.passes;
    } else {
      progress_[name].cursor = "0";  // it may restart meanwhile
      first_error.Update(WithContext(status, name));
      std::erase(nodes, errands[i].node);
    }
  }
  return first_error;
}

}  // namespace kvdepot::redis
