// What the parts of the extension share. Any other include goes before this one.
#pragma once
#include <boost/pfr.hpp>
#include <dlpack/dlpack.h>
#include <magic_enum/magic_enum.hpp>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "device_memory.hpp"
#include "process.hpp"
import weft;
import weft.kernel;

namespace binding {

namespace nb = nanobind;
namespace core = weft::detail;
using core::DynamicTensor;
using core::DynamicView;
using weft::DataType;
using weft::Index;

/// In place of a device's number.
inline constexpr int cpu = -1;

/// weft's own memory, or that of another library.
struct Tensor {
  Tensor(DynamicView elements, int on, std::shared_ptr<void> keeper)
      : view{std::move(elements)}, device{on}, owner{std::move(keeper)} {}
  Tensor(const DynamicTensor& memory, int on) : Tensor{memory.view(), on, std::make_shared<DynamicTensor>(memory)} {}

  DynamicView view;
  int device;
  std::shared_ptr<void> owner;
  std::optional<DataType> packed; ///< If the view is of bytes that each hold several elements of this type.
  bool is_read_only = false;
  bool may_lend_reversed = false;
  std::string library;                   ///< That it came from, if any.
  std::shared_ptr<struct Guards> guards; ///< Of a `GuardedTensor`.
};

struct Reference {
  core::SharedReference result;
  int device;
  std::string library;
};

struct QuantizedTensor {
  core::DynamicQuantized parts;
  std::vector<Tensor> owners; ///< Of the codes, the scales, and any zero points.
};

enum class Use : std::uint8_t { read, write };

/// Takes any object that has DLPack. If another library lends it, the default stream then waits for the caller's.
Tensor borrow(nb::handle object, const char* name, Use use = Use::read);

/// Returns the shape in values, where that of the view counts the bytes of packed ones.
std::vector<Index> value_shape(const Tensor& tensor);

/// Returns the device that a string such as "cuda:1" names.
int device_named(nb::handle name);
DataType type_named(nb::handle name);
nb::tuple tuple_of(std::span<const Index> values);

/// One call into weft. It runs on the default stream of the device that its tensors are on, or else on the `Cpu`.
class Call {
public:
  explicit Call(int device = cpu) { join(device); }

  /// Borrows a tensor until the call ends.
  Tensor take(nb::handle object, const char* name, Use use = Use::read);

  /// Also takes a `Reference` or a `QuantizedTensor`. The result is for `run` to call, and gives an operand in memory
  /// that the executor can read.
  std::function<core::DynamicOperand()> take_operand(nb::handle object, const char* name);

  /// Takes a tensor or a `QuantizedTensor`. The result is for `run` to call, and gives an element for each value.
  std::function<DynamicView()> take_values(nb::handle object, const char* name);

  /// For an object of weft's own. Throws if the call is on another device already.
  void join(int device);

  [[nodiscard]] int device() const { return stream_ ? stream_->device() : cpu; }
  [[nodiscard]] core::DynamicExecutor executor() const {
    return stream_ ? core::DynamicExecutor{*stream_} : weft::Cpu{};
  }
  [[nodiscard]] const std::string& library() const { return library_; }

  /// Calls `work()` without the GIL, after what the caller's stream has queued. Then it waits for what that queued, so
  /// that any stream may use the results.
  void run(const std::function<void()>& work) const;

  // These are for the work in `run`.
  [[nodiscard]] DynamicTensor allocate(const std::vector<Index>& shape, DataType type) const;
  /// Returns a view with an element for each value, which is a copy if they are packed.
  DynamicView elements(const Tensor& tensor);
  DynamicView restored(const QuantizedTensor& quantized);
  /// Calls `write(view)` with an element for each value, and packs them if the tensor has them so.
  void write_to(const Tensor& tensor, const std::function<void(const DynamicView&)>& write) const;

private:
  Visit visit_;
  std::optional<weft::StreamRef> stream_;
  bool lender_has_ordered_ = false; ///< The call's stream after the caller's.
  std::string library_;
  std::vector<Tensor> borrowed_;
  std::vector<DynamicTensor> copies_;
  std::vector<core::ReadableView> uploads_;
};

/// Returns a stream of another library by its handle, which is not that of the default stream.
weft::Stream borrowed_stream(std::uintptr_t handle, int device);

[[noreturn]] void refuse_type(const char* name, const char* wanted, nb::handle given);

/// Returns the name of an object's class, if the package defines it.
std::string own_class_of(nb::handle object);

weft::Seed seed_of(nb::handle seed);
nb::object python_seed(weft::Seed seed);

/// A `Shard`, or None for the whole tensor.
class OwnedShard {
public:
  OwnedShard() = default;
  explicit OwnedShard(nb::handle shard);

  /// The result refers to this. It needs no GIL.
  core::DynamicShard of(const std::vector<Index>& shape);

private:
  std::optional<std::vector<Index>> whole_;
  std::optional<std::vector<Index>> origin_;
};

/// A shape, or a `Layout`.
struct Placement {
  explicit Placement(nb::handle layout);

  std::vector<Index> shape;
  std::vector<Index> strides;
  Index offset = 0;
  Index lowest_offset = 0;
  Index element_space = 0;
};

/// Calls `function(Extent<Rank>{lengths})`, for the templates that have no form without a rank.
void with_extent(const std::vector<Index>& lengths, const auto& function) {
  constexpr std::size_t most = 8;
  weft::check(lengths.size() <= most, "the shape {} has more than {} axes", lengths, most);
  [&]<std::size_t... Rank>(std::index_sequence<Rank...>) {
    ((lengths.size() == Rank ? function(core::extent_of<Rank>(lengths)) : void()), ...);
  }(std::make_index_sequence<most + 1>{});
}

/// Gives a class that has `passed()` and `report()` those as properties, so that neither is true for want of a call.
template <class Result>
nb::class_<Result> bind_verdict(nb::module_& module, const char* name) {
  const auto passed = [](const Result& result) { return result.passed(); };
  const auto report = [](const Result& result) { return result.report(); };
  return nb::class_<Result>(module, name)
      .def_prop_ro("passed", passed)
      .def("__bool__", passed)
      .def_prop_ro("report", report)
      .def("__repr__", report);
}

void bind_options(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_references(nb::module_& module);
void bind_function_noise(nb::module_& module);
void bind_compare(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_timer(nb::module_& module);

} // namespace binding
