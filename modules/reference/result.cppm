// The result of a reference, and how a kernel writes it.
module;
#include <weft/attributes.hpp>
export module weft.reference:result;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :bound_parts;
import :error_model;
import :sizes;

namespace weft {

/// An end at which a function gives NaN, as a root does below zero, is left out.
WEFT_INLINE double largest_change(double middle, double one_end, double other_end) {
  return __builtin_fmax(__builtin_fmax(__builtin_fabs(one_end - middle), __builtin_fabs(other_end - middle)), 0);
}

} // namespace weft

export namespace weft::detail {

/// How many noisy runs a chain carries.
inline constexpr int noisy_runs = 16;

/// How far one noisy run is from the exact value: the top of a `double`, since noise needs its range and few digits.
class Deviation {
public:
  Deviation() = default;

  /// A run that has left the finite numbers says nothing of the errors, and counts as exact.
  WEFT_INLINE explicit Deviation(double distance)
      : bits_{static_cast<std::uint16_t>(__builtin_fabs(distance) < 0x1p1023
                                             ? (std::bit_cast<std::uint64_t>(distance) + (std::uint64_t{1} << 47)) >> 48
                                             : 0)} {}

  [[nodiscard]] WEFT_INLINE double value() const { return std::bit_cast<double>(std::uint64_t{bits_} << 48); }

private:
  std::uint16_t bits_;
};

/// Stores values and their errors in the tensors of a `DynamicReference`.
struct ResultWriter {
  static constexpr double float_unit = 0x1p-24;
  static constexpr double epilogue_roundings = 4;
  /// `double` has 29 more digits than `float`, of which the reference's own errors take 2.
  static constexpr double double_over_float = 0x1p-27;

  double* values;
  double* bounds; ///< Null if only the values are wanted, and then so are all the others.
  BoundParts* parts;
  /// Without any, it is `bounds`. A vector's store to null takes a processor long, even if no lane of it is wanted.
  double* own_bounds;
  Deviation* deviations; ///< Null outside a chain.
  Index count;
  ErrorModel model;
  /// What rounding to the output type adds. A draft has 0 for both, since more is to happen before that.
  double output_unit;
  double underflow;

  WEFT_INLINE void operator()(Index at, double value, const ErrorBound& error) const {
    (*this)(at, value, error, value == __builtin_rint(value) ? 0 : in_float(value));
  }

  /// `integer_error` takes the place of `error` for a kernel that sums integers. `carried` comes from earlier steps.
  WEFT_INLINE void operator()(Index at, double value, const ErrorBound& error, double integer_error,
                              double carried = 0) const {
    values[at] = value;
    if (bounds == nullptr)
      return;
    const double total = plus(error.total, carried);
    double bound = stored(__builtin_fabs(value), total);
    if (model.own != OwnPrecision::none || !(bound <= std::numeric_limits<double>::max())) [[unlikely]] {
      // An infinite bound would pass anything, and NaN nothing. They come from an infinity elsewhere in the operands.
      const double size = finite_or_zero(__builtin_fabs(value));
      bound = stored(size, finite_or_zero(total));
      if (model.own == OwnPrecision::doubles)
        own_bounds[at] =
            double_over_float * (finite_or_zero(total) + model.output * size) + std::numeric_limits<double>::min();
      else if (model.own == OwnPrecision::integers)
        own_bounds[at] = error.exceeds_double || size >= 0x1p53 ? std::numeric_limits<double>::infinity()
                                                                : integer_error + finite_or_zero(carried) + underflow;
    }
    bounds[at] = bound;
    parts[at] = {error, bound};
  }

  /// Writes an element of a draft again, with `more` added to the error of its step, and `carried` to that of others.
  WEFT_INLINE void add(Index at, const ErrorBound& more, double carried) const {
    const ErrorBound own = parts[at].of(bounds[at]);
    (*this)(at, values[at], own + more, integer_error_at(at), bounds[at] - own.total + carried);
  }

  /// Puts an element of a draft through `epilogue(value)`. Its error is carried by evaluating that at both its ends.
  WEFT_INLINE void apply(Index at, const auto& epilogue) const {
    const double value = values[at];
    const double result = epilogue(value);
    if (deviations != nullptr)
      for (Index cell = at; cell < noisy_runs * count; cell += count)
        deviations[cell] = Deviation{epilogue(value + deviations[cell].value()) - result};
    const auto carry = [&](double distance) {
      return largest_change(result, epilogue(value + distance), epilogue(value - distance));
    };
    const double carried = carry(bounds[at]);
    const ErrorBound through = (bounds[at] > 0 ? carried / bounds[at] : 0) * parts[at].of(bounds[at]);
    const ErrorBound error = through + ErrorBound{epilogue_roundings * model.accumulator * __builtin_fabs(result)};
    if (model.own != OwnPrecision::integers)
      return (*this)(at, result, error, 0, carried - through.total);
    const double before = own_bounds[at];
    (*this)(at, result, error + ErrorBound{.total = carried - through.total, .exceeds_double = before > 0x1p1023},
            carry(std::max(before, in_float(value))));
  }

private:
  [[nodiscard]] WEFT_INLINE double stored(double size, double error) const {
    return detail::fused(output_unit, size + error, error + underflow);
  }

  /// A sum of integers is exact, but a kernel may scale it, or apply the epilogue, in `float`.
  WEFT_INLINE static double in_float(double value) { return epilogue_roundings * float_unit * __builtin_fabs(value); }

  WEFT_INLINE static double finite_or_zero(double size) {
    return size < std::numeric_limits<double>::infinity() ? size : 0;
  }

  [[nodiscard]] WEFT_INLINE double integer_error_at(Index at) const {
    return model.own == OwnPrecision::integers ? own_bounds[at] : 0;
  }
};

/// What keeping a result for a later step adds to its bound.
struct Keeping {
  double unit = 0;
  double floor = 0;

  [[nodiscard]] WEFT_INLINE double error_at(double value) const {
    return std::max(unit * __builtin_fabs(value), floor);
  }
};

/// What a `Reference` is, for any rank. Its tensors are packed, and lie in one space. Copies share them.
struct DynamicReference {
  /// The elements start undefined.
  DynamicReference(std::span<const Index> shape, const ErrorModel& kernel, SpaceKind space);

  ErrorModel model;
  DynamicTensor values;
  DynamicTensor bounds;
  DynamicTensor parts;                     ///< The `BoundParts` of each bound.
  std::optional<DynamicTensor> own_bounds; ///< The tighter ones for an actual tensor of `model.own`.
  /// In a chain, the `Deviation` that the earlier steps cause, with the run as one more axis in front.
  std::optional<DynamicTensor> deviations;
  /// The same for a kernel that rounds once more inside. A result must pass against either one as a whole.
  std::shared_ptr<DynamicReference> other_form;
  std::string note; ///< Lines for each report, on why the bounds are wide.

  [[nodiscard]] const std::vector<Index>& shape() const { return values.view().shape; }
  [[nodiscard]] ResultWriter writer(bool is_draft) const;

  [[nodiscard]] Keeping keeping() const;

  /// Returns whether `own_bounds` hold for an actual tensor of that type.
  [[nodiscard]] bool has_own_bounds_for(DataType actual) const;

  /// See `Buffer::used_on`.
  void used_on(DynamicExecutor executor) const;

  /// These give the reference room for as many bounds or `deviations` as it has values. They start undefined.
  void add_bounds();
  void add_deviations();
};

using SharedReference = std::shared_ptr<const DynamicReference>;

/// Returns `made` if these are its own values and bounds, and else a reference of a copy of them.
[[nodiscard]] SharedReference reference_of(DynamicExecutor executor, const SharedReference& made,
                                           const DynamicView& values, const DynamicView& bounds, DataType output);

/// Returns the reference itself or, if a stream is to read one in host memory, a copy on the device.
[[nodiscard]] SharedReference readable_reference(DynamicExecutor executor, const SharedReference& reference);

/// What holds for every element of a reference whose operands are integers.
struct IntegerFacts {
  bool are_exact;     ///< Each is a whole number that a right kernel must give.
  bool exceed_double; ///< Or rather, for some element the reference itself may not be exact.
};

/// It waits.
[[nodiscard]] IntegerFacts integer_facts(DynamicExecutor executor, const DynamicReference& reference);

/// Returns a resource whose one block is the tensor's memory, which lives until that block is freed.
template <MemorySpace Space>
[[nodiscard]] ResourceRef<Space> lend(const DynamicTensor& tensor);

} // namespace weft::detail

export namespace weft {

/// The result of a reference operation. Pass it to `compare` as the expected side, or to another as an operand.
template <std::size_t Rank, MemorySpace InSpace = DeviceSpace>
struct Reference {
  using Space = InSpace;
  Tensor<double, Rank, Space> values;
  Tensor<double, Rank, Space> bounds; ///< How far a correct kernel may be from each value.
  /// The type whose rounding they allow for. Unless it was named, `compare` adds that of a coarser one.
  DataType output = DataType::float32;
  detail::SharedReference dynamic = {}; ///< Private: what the two tensors are views of.
};

namespace detail {

template <class T>
inline constexpr bool is_reference = false;
template <std::size_t Rank, class Space>
inline constexpr bool is_reference<Reference<Rank, Space>> = true;

/// Fewer lengths get axes of length 1 in front.
template <std::size_t Rank>
[[nodiscard]] Extent<Rank> extent_with_rank(std::span<const Index> lengths) {
  Extent<Rank> shape;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    shape[axis] = axis + lengths.size() < Rank ? 1 : lengths[axis + lengths.size() - Rank];
  return shape;
}

template <std::size_t Rank, class Space>
[[nodiscard]] Reference<Rank, Space> typed_reference(const SharedReference& dynamic) {
  const Extent<Rank> shape = extent_with_rank<Rank>(dynamic->shape());
  using Doubles = Tensor<double, Rank, Space>;
  return {Doubles{shape, lend<Space>(dynamic->values)}, Doubles{shape, lend<Space>(dynamic->bounds)},
          dynamic->model.output_type, dynamic};
}

template <std::size_t Rank, class Space>
[[nodiscard]] SharedReference dynamic_reference(DynamicExecutor executor, const Reference<Rank, Space>& reference) {
  return reference_of(executor, reference.dynamic, dynamic_view(reference.values.view()),
                      dynamic_view(reference.bounds.view()), reference.output);
}

} // namespace detail
} // namespace weft
