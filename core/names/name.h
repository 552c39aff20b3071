// What a sequence is called.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/basics.h"

namespace kvdepot {

// With a model's identity, it names a sequence.
struct Name {
  enum class Kind : uint8_t {
    kHandoff,       // pinned until it is released
    kPrefix,        // the same, but meant to stay for long
    kConversation,  // pinned only between a fetch and an update
  };
  static constexpr std::array kKinds = {"handoff", "prefix", "conversation"};

  Kind kind = Kind::kHandoff;
  std::string id;
  // How long it lasts unused. Zero keeps what it has, or gives its kind's default.
  Duration ttl = {};

  bool pinned() const { return kind != Kind::kConversation; }
  absl::Status Check() const;
  // As in `handoff "req-1"`.
  std::string ToString() const;
};

inline const char* Spelling(Name::Kind kind) { return Name::kKinds[static_cast<size_t>(kind)]; }

absl::StatusOr<Name::Kind> ParseKind(const std::string& text);

// Picks the names that agree with every field that it has.
struct NameFilter {
  std::optional<Name::Kind> kind = {};
  std::optional<std::string> id = {};
  std::optional<std::string> model = {};
};

}  // namespace kvdepot
