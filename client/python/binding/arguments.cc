#include "client/python/binding/arguments.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace kvdepot::python {
namespace {

using DtypeCode = nb::dlpack::dtype_code;
using ReadOnlyArray = nb::ndarray<nb::ro>;

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(absl::StrCat(parts...));
}

std::string TypeOf(nb::handle value) { return nb::inst_name(value).c_str(); }

// The integers that an argument may hold. Each is kept as its low 32 bits.
struct Range {
  const char* name;
  int64_t least;
  int64_t most;

  bool Has(auto value) const {
    return std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most);
  }
  [[noreturn]] void RefuseAt(size_t index, const auto& value) const {
    Refuse(name, "[", index, "] is ", value, ", but must be an integer from ", least, " to ", most);
  }
};

[[noreturn]] void RefuseType(nb::handle values, const Range& range) {
  Refuse(range.name, " must be a list, an array or a tensor, not ", TypeOf(values));
}

template <typename T>
std::vector<uint32_t> Narrow(const ReadOnlyArray& array, const Range& range) {
  const auto* values = static_cast<const T*>(array.data());
  const int64_t stride = array.stride(0);
  std::vector<uint32_t> narrowed(array.shape(0));
  // The range is tested on the extremes alone, which leaves a loop that vectorises.
  T least = 0;
  T most = 0;
  for (size_t i = 0; i < narrowed.size(); ++i) {
    const T value = values[static_cast<int64_t>(i) * stride];
    least = std::min(least, value);
    most = std::max(most, value);
    narrowed[i] = static_cast<uint32_t>(+value);
  }
  if (range.Has(least) && range.Has(most)) return narrowed;
  size_t bad = 0;
  for (; range.Has(*values); values += stride) ++bad;
  range.RefuseAt(bad, +*values);
}

std::vector<uint32_t> ReadArray(const ReadOnlyArray& array, const Range& range) {
  if (array.ndim() != 1) Refuse(range.name, " has ", array.ndim(), " axes, but must have 1");
  if (array.size() == 0) return {};
  const nb::dlpack::dtype dtype = array.dtype();
  if (dtype == nb::dtype<int32_t>()) return Narrow<int32_t>(array, range);
  if (dtype == nb::dtype<int64_t>()) return Narrow<int64_t>(array, range);
  if (dtype == nb::dtype<uint32_t>()) return Narrow<uint32_t>(array, range);
  if (dtype == nb::dtype<uint64_t>()) return Narrow<uint64_t>(array, range);
  if (dtype == nb::dtype<int16_t>()) return Narrow<int16_t>(array, range);
  if (dtype == nb::dtype<uint16_t>()) return Narrow<uint16_t>(array, range);
  if (dtype == nb::dtype<int8_t>()) return Narrow<int8_t>(array, range);
  if (dtype == nb::dtype<uint8_t>() || (dtype == nb::dtype<bool>() && range.most == 1)) {
    return Narrow<uint8_t>(array, range);
  }
  Refuse(range.name, " must hold ", range.most == 1 ? "bools" : "integers");
}

std::vector<uint32_t> ReadSequence(nb::handle values, const Range& range) {
  const nb::object items =
      nb::steal(PySequence_Check(values.ptr()) != 0 ? PySequence_Tuple(values.ptr()) : nullptr);
  if (!items.is_valid()) {
    PyErr_Clear();
    RefuseType(values, range);
  }
  std::vector<uint32_t> narrowed(static_cast<size_t>(PyTuple_GET_SIZE(items.ptr())));
  for (size_t i = 0; i < narrowed.size(); ++i) {
    PyObject* item = PyTuple_GET_ITEM(items.ptr(), i);
    // NumPy's bools are not integers to Python.
    const bool flag = range.most == 1 && !PyLong_Check(item) && PyNumber_Check(item) != 0;
    const int64_t value = flag ? PyObject_IsTrue(item) : PyLong_AsLongLong(item);
    if (!range.Has(value) || (value == -1 && PyErr_Occurred() != nullptr)) {
      PyErr_Clear();
      range.RefuseAt(i, nb::repr(item).c_str());
    }
    narrowed[i] = static_cast<uint32_t>(value);
  }
  return narrowed;
}

std::vector<uint32_t> ReadIntegers(nb::handle values, const Range& range) {
  if (nb::isinstance<nb::bytes>(values) || nb::isinstance<nb::str>(values)) {
    RefuseType(values, range);
  }
  ReadOnlyArray array;
  if (nb::isinstance<nb::list>(values) || !nb::try_cast(values, array, false) ||
      !array.is_valid()) {
    return ReadSequence(values, range);
  }
  if (array.device_type() == nb::device::cpu::value ||
      array.device_type() == nb::device::cuda_host::value) {
    return ReadArray(array, range);
  }
  if (!nb::hasattr(values, "cpu")) Refuse(range.name, " must be in host memory");
  return ReadArray(nb::cast<ReadOnlyArray>(values.attr("cpu")()), range);
}

std::string NameOf(nb::dlpack::dtype dtype) {
  constexpr std::array kNames = {"int",
                                 "uint",
                                 "float",
                                 "handle",
                                 "bfloat",
                                 "complex",
                                 "bool",
                                 "float8_e3m4",
                                 "float8_e4m3",
                                 "float8_e4m3b11fnuz",
                                 "float8_e4m3fn",
                                 "float8_e4m3fnuz",
                                 "float8_e5m2",
                                 "float8_e5m2fnuz",
                                 "float8_e8m0fnu",
                                 "float6_e2m3fn",
                                 "float6_e3m2fn",
                                 "float4_e2m1fn"};
  std::string name =
      dtype.code < kNames.size() ? kNames[dtype.code] : absl::StrCat("dlpack", +dtype.code, "_");
  if (dtype.code < static_cast<uint8_t>(DtypeCode::Bool) || dtype.code >= kNames.size()) {
    absl::StrAppend(&name, +dtype.bits);
  }
  if (dtype.lanes > 1) absl::StrAppend(&name, "_x", dtype.lanes);
  return name;
}

}  // namespace

uint32_t ReadCount(nb::handle value, const char* name) {
  const int64_t count = PyLong_AsLongLong(value.ptr());
  if (!std::in_range<uint32_t>(count)) {
    PyErr_Clear();
    Refuse(name, " is ", nb::repr(value).c_str(), ", but must be an integer from 0 to 2**32 - 1");
  }
  return static_cast<uint32_t>(count);
}

std::optional<uint32_t> ReadOptionalCount(nb::handle value, const char* name) {
  return value.is_none() ? std::nullopt : std::optional(ReadCount(value, name));
}

std::optional<Duration> ReadSeconds(nb::handle value, const char* name) {
  constexpr double kCentury = 100.0 * 365 * 24 * 3600;
  if (value.is_none()) return std::nullopt;
  double seconds = 0;
  if (!nb::try_cast(value, seconds) || !(seconds >= 0)) {
    Refuse(name, " is ", nb::repr(value).c_str(), ", but must be 0 or more seconds");
  }
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, kCentury)));
}

std::string ReadName(nb::handle value, const char* name) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    Refuse(name, " must be valid text or bytes, but is this ", TypeOf(value));
  }
  return {text, static_cast<size_t>(size)};
}

std::vector<std::vector<uint32_t>> ReadSlots(nb::handle values, const char* name) {
  const Range range{.name = name,
                    .least = std::numeric_limits<int32_t>::min(),
                    .most = std::numeric_limits<int32_t>::max()};
  const bool per_pool = (nb::isinstance<nb::list>(values) || nb::isinstance<nb::tuple>(values)) &&
                        nb::len(values) > 0 && !PyLong_Check(values[0].ptr()) &&
                        PyObject_Length(values[0].ptr()) >= 0;
  PyErr_Clear();
  std::vector<std::vector<uint32_t>> slots;
  if (!per_pool) {
    slots.push_back(ReadIntegers(values, range));
    return slots;
  }
  for (const nb::handle pool : values) slots.push_back(ReadIntegers(pool, range));
  return slots;
}

std::vector<uint32_t> ReadBlocks(nb::handle values, const char* name) {
  return ReadIntegers(values, {.name = name, .least = 0, .most = INT32_MAX});
}

std::vector<PageHandle> ReadPageHandles(nb::handle values, const char* name) {
  nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> array;
  if (nb::try_cast(values, array, false) && array.is_valid()) {
    return {array.data(), array.data() + array.size()};
  }
  std::vector<PageHandle> handles;
  if (nb::try_cast(nb::hasattr(values, "tolist") ? values.attr("tolist")() : nb::borrow(values),
                   handles)) {
    return handles;
  }
  Refuse(name, " must be a list, an array or a tensor of the handles that alloc_host gave");
}

Name ReadSequenceName(nb::handle value, const char* name) {
  if (!nb::hasattr(value, "kind") || !nb::hasattr(value, "id") || !nb::hasattr(value, "ttl")) {
    Refuse(name, " must come from kvdepot.handoff, prefix or conversation, but is this ",
           TypeOf(value));
  }
  const absl::StatusOr<Name::Kind> kind = ParseKind(ReadName(value.attr("kind"), "kind"));
  if (!kind.ok()) Refuse(kind.status().message());
  const std::optional<Duration> ttl = ReadSeconds(value.attr("ttl"), "ttl");
  if (ttl == Duration::zero()) Refuse("ttl is 0, but must be above that, or None");
  return {.kind = *kind, .id = ReadName(value.attr("id"), "id"), .ttl = ttl.value_or(Duration())};
}

uint32_t ReadMask(nb::handle mask, size_t tokens) {
  if (mask.is_none()) return 0;
  const std::vector<uint32_t> flags = ReadIntegers(mask, {.name = "mask", .least = 0, .most = 1});
  if (flags.size() != tokens)
    Refuse("mask has ", flags.size(), " entries, but tokens has ", tokens);
  const auto first = std::ranges::find(flags, 1U);
  if (const auto hole = std::find(first, flags.end(), 0U); hole != flags.end()) {
    Refuse("mask[", hole - flags.begin(), "] is False, but only leading tokens can be skipped");
  }
  return static_cast<uint32_t>(first - flags.begin());
}

PromptArgument::PromptArgument(nb::handle tokens, nb::handle salt, nb::handle adapter,
                               nb::handle media, nb::handle limit)
    : tokens_(ReadIntegers(
          tokens, {.name = "tokens", .least = 0, .most = std::numeric_limits<uint32_t>::max()})),
      salt_(ReadName(salt, "salt")),
      adapter_(ReadName(adapter, "adapter")) {
  if (!limit.is_none()) limit_ = ReadCount(limit, "limit");
  if (media.is_none()) return;
  if (!nb::isinstance<nb::dict>(media)) Refuse("media must be a dict of position to hash");
  for (const auto [position, hash] : nb::borrow<nb::dict>(media)) {
    media_.push_back({.position = ReadCount(position, "a position in media"),
                      .hash = ReadName(hash, "a hash in media")});
  }
}

client::Tensor ReadTensor(nb::handle tensor, size_t layer, std::vector<nb::ndarray<>>& owners) {
  nb::ndarray<>& array = owners.emplace_back();
  if (!nb::try_cast(tensor, array, false) || !array.is_valid()) {
    Refuse("kv[", layer, "] must be a writable tensor or array that DLPack can share, but is this ",
           TypeOf(tensor));
  }
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  if (!on_gpu && array.device_type() != nb::device::cpu::value) {
    Refuse("kv[", layer, "] must be in CUDA device memory, or come from kvdepot.shared_empty");
  }
  const uint32_t bits = uint32_t{array.dtype().bits} * array.dtype().lanes;
  if (bits % 8 != 0) Refuse("kv[", layer, "] has elements of ", bits, " bits: view it as uint8");
  return {.data = array.data(),
          .on_gpu = on_gpu,
          .dtype = NameOf(array.dtype()),
          .element_bytes = bits / 8,
          .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          .strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()}};
}

}  // namespace kvdepot::python
