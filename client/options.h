#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "core/base/basics.h"

namespace kvdepot::client {

struct Options {
  // Empty for $KVDEPOT_SOCKET, or else the default.
  std::string socket = {};
  // How long the daemon may take to answer a lookup or to accept a transfer. After that it counts
  // as stalled, and calls miss at once until it answers again.
  Duration call_timeout = std::chrono::seconds(2);
  // The deadline of an attach, a detach, and any wait on a transfer that is given none.
  Duration transfer_timeout = std::chrono::seconds(30);
  // Whether to say on stderr when the daemon goes and comes.
  bool log = true;
  // Asked now and then during a wait on a transfer. If true, the wait returns Cancelled and the
  // transfer carries on.
  std::function<bool()> interrupted = {};
};

}  // namespace kvdepot::client
