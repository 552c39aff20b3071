#pragma once

#include <unistd.h>

#include <iostream>
#include <string>

#include "core/base/basics.h"

namespace kvdepot::cli {

// Tells stderr how a run is getting on, once it has taken a second: in place on a terminal, and
// otherwise a line now and then.
class Progress : Immovable {
 public:
  ~Progress() {
    if (on_screen_) std::cerr << kClearLine;
  }

  bool due() const { return Clock::now() >= next_; }

  void Show(const std::string& text) {
    on_screen_ = terminal_;
    std::cerr << (terminal_ ? kClearLine + text : text + "\n");
    next_ = Clock::now() + std::chrono::milliseconds(terminal_ ? 200 : 5000);
  }

 private:
  static constexpr const char* kClearLine = "\r\x1b[K";

  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool on_screen_ = false;
  Deadline next_ = Clock::now() + std::chrono::seconds(1);
};

}  // namespace kvdepot::cli
