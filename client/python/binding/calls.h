// Crossing from Python into the library: letting go of the GIL, and raising its errors.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace kvdepot::python {

namespace nb = nanobind;

// Raised in Python under the same names.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct SlotsHeld : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct NotFound : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct ResourceExhausted : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Check(const absl::Status& status) {
  if (status.ok()) return;
  if (PyErr_Occurred() != nullptr) throw nb::python_error();  // from a signal handler
  const std::string message(status.message());
  if (absl::IsInvalidArgument(status)) throw std::invalid_argument(message);
  if (absl::IsNotFound(status)) throw NotFound(message);
  if (absl::IsResourceExhausted(status)) throw ResourceExhausted(message);
  throw Error(message);
}

// For the calls whose DeadlineExceeded means that the daemon may still write.
inline void CheckSlotsFree(const absl::Status& status) {
  if (absl::IsDeadlineExceeded(status)) throw SlotsHeld(std::string(status.message()));
  Check(status);
}

// As nb::gil_scoped_release, but safe in a daemon thread. Python ends one that asks for the GIL
// during shutdown by unwinding its stack, which would abort the process from a destructor.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    // Through a pointer, or the compiler may take a C function for one that cannot throw.
    void (*volatile const restore)(PyThreadState*) = PyEval_RestoreThread;
    try {
      restore(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

template <typename Function>
auto WithoutGil(const Function& function) {
  const GilReleased released;
  return function();
}

// Runs `function` without the GIL, and returns its value or raises its error.
template <typename Function>
auto Call(const Function& function, void (*check)(const absl::Status&) = Check) {
  auto result = WithoutGil(function);
  if constexpr (std::is_same_v<decltype(result), absl::Status>) {
    check(result);
  } else {
    check(result.status());
    return *std::move(result);
  }
}

// A Python object's share in a library object, whose destructor may wait for the daemon.
template <typename T>
class Share {
 public:
  explicit Share(std::shared_ptr<T> object) : object_(std::move(object)) {}
  Share(const Share&) = default;
  Share(Share&&) noexcept = default;
  Share& operator=(const Share&) = delete;
  ~Share() {
    if (object_) WithoutGil([this] { object_.reset(); });
  }

  T* operator->() const { return object_.get(); }
  const std::shared_ptr<T>& get() const { return object_; }

 private:
  std::shared_ptr<T> object_;
};

}  // namespace kvdepot::python
