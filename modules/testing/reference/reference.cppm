// The result of a reference, and how a kernel writes it.
module;
#include <weft/attributes.hpp>
export module weft.testing:reference;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;

namespace weft {

/// `ErrorBound`'s last two fields, which need few digits.
struct alignas(4) ErrorGains {
  BFloat16 per_accumulator_unit{};
  BFloat16 per_input_unit{};
};

/// What lets `compare` judge by another precision than that of a reference's bounds. Each tensor is packed.
template <std::size_t Rank, class Space>
struct OtherPrecisions {
  Tensor<ErrorGains, Rank, Space> gains;
  Tensor<double, Rank, Space> float_errors; ///< The part of each bound that `own` has no need of. Else it is empty.
  ErrorModel model;
};

} // namespace weft

export namespace weft {

/// The result of a reference operation. Pass it to `compare` as the expected side.
template <std::size_t Rank, MemorySpace InSpace = DeviceSpace>
struct Reference {
  using Space = InSpace;
  Tensor<double, Rank, Space> values;
  Tensor<double, Rank, Space> bounds; ///< How far a correct kernel may be from each value.
  /// The type whose rounding they allow for. `compare` adds that of a coarser one.
  DataType output = DataType::float32;
  std::optional<OtherPrecisions<Rank, Space>> other_precisions = {}; ///< For `compare` alone.

  /// Lets `auto [values, bounds] = reference` take these two.
  template <std::size_t Member>
  [[nodiscard]] auto& get() {
    return Member == 0 ? values : bounds;
  }
  template <std::size_t Member>
  [[nodiscard]] const auto& get() const {
    return Member == 0 ? values : bounds;
  }
};

} // namespace weft

template <std::size_t Rank, class Space>
struct std::tuple_size<weft::Reference<Rank, Space>> : std::integral_constant<std::size_t, 2> {};
template <std::size_t Member, std::size_t Rank, class Space>
struct std::tuple_element<Member, weft::Reference<Rank, Space>>
    : std::type_identity<weft::Tensor<double, Rank, Space>> {};

namespace weft {

template <class T>
inline constexpr bool is_reference = false;
template <std::size_t Rank, class Space>
inline constexpr bool is_reference<Reference<Rank, Space>> = true;

/// An end at which a function gives NaN, as a root does below zero, is left out.
WEFT_INLINE double largest_change(double middle, double one_end, double other_end) {
  return __builtin_fmax(__builtin_fmax(__builtin_fabs(one_end - middle), __builtin_fabs(other_end - middle)), 0);
}

struct NoEpilogue {
  constexpr double operator()(double value, const auto& /*index*/) const { return value; }
};

} // namespace weft

export namespace weft::detail {

/// Stores values and their errors in the packed tensors of a `Reference`.
struct ResultWriter {
  static constexpr double float_unit = 0x1p-24;
  static constexpr double epilogue_roundings = 4;

  double* values;
  double* bounds;
  ErrorGains* gains;
  double* float_errors;
  ErrorModel model;
  bool awaits_epilogue = false; ///< Until then, `bounds` holds the errors alone.

  WEFT_INLINE void operator()(Index at, double value, const ErrorBound& error) const {
    values[at] = value;
    gains[at] = {static_cast<float>(error.per_accumulator_unit), static_cast<float>(error.per_input_unit)};
    if (awaits_epilogue)
      bounds[at] = error.total;
    else
      store_bound(at, model.stored(value, error.total),
                  [&] { return value == __builtin_rint(value) ? 0 : in_float(value); });
  }

  /// Carries the error through by evaluating `epilogue(value)` at both its ends.
  WEFT_INLINE void apply(Index at, const auto& epilogue) const {
    const double value = values[at];
    const double error = bounds[at];
    const double result = epilogue(value);
    const auto carry = [&](double distance) {
      return largest_change(result, epilogue(value + distance), epilogue(value - distance));
    };
    const double carried = carry(error);
    const double slope = error > 0 ? carried / error : 0;
    values[at] = result;
    gains[at] = {slope * gains[at].per_accumulator_unit, slope * gains[at].per_input_unit};
    store_bound(at, model.stored(result, carried + epilogue_roundings * model.accumulator * __builtin_fabs(result)),
                [&] { return carry(in_float(value)); });
  }

private:
  /// A sum of integers is exact, but a kernel may scale it, or apply the epilogue, in `float`.
  WEFT_INLINE static double in_float(double value) { return epilogue_roundings * float_unit * __builtin_fabs(value); }

  WEFT_INLINE void store_bound(Index at, double bound, const auto& error_of_integers) const {
    // An infinite bound would pass anything, and NaN nothing. They come from an infinity elsewhere in the operands.
    if (!(bound < std::numeric_limits<double>::infinity()))
      bound = model.underflow;
    bounds[at] = bound;
    if (model.own == OwnPrecision::doubles)
      float_errors[at] = bound * (1 - 0x1p-27); // 29 more digits, less 2 for the reference's own errors
    else if (model.own == OwnPrecision::integers)
      float_errors[at] = std::max(bound - (error_of_integers() + model.underflow), 0.0);
  }
};

/// Makes the memory of a result, once a reference has found its shape.
class ResultSink {
public:
  virtual ResultWriter open(std::span<const Index> shape, const ErrorModel& model) = 0;

protected:
  ~ResultSink() = default;
};

} // namespace weft::detail

namespace weft {

template <std::size_t Rank, class Space>
class Result final : public detail::ResultSink {
public:
  bool awaits_epilogue = false;

  detail::ResultWriter open(std::span<const Index> lengths, const ErrorModel& model) override {
    using Doubles = Tensor<double, Rank, Space>;
    const auto shape = detail::extent_of<Rank>(lengths);
    reference_ = {Doubles{shape}, Doubles{shape}, model.output_type,
                  OtherPrecisions<Rank, Space>{Tensor<ErrorGains, Rank, Space>{shape},
                                               Doubles{model.own != OwnPrecision::none ? shape : Extent<Rank>{}},
                                               model}};
    return writer();
  }

  template <class Epilogue>
  void apply(const Executor auto& executor, const Epilogue& epilogue) {
    static_assert(std::invocable<const Epilogue&, double, const Extent<Rank>&>,
                  "an epilogue takes a double and its index");
    tensor_foreach(executor, reference_->values.shape(),
                   [write = writer(), layout = reference_->values.layout(), epilogue](const Extent<Rank>& index) {
                     write.apply(layout(index), [&](double value) { return convert<double>(epilogue(value, index)); });
                   });
  }

  [[nodiscard]] Reference<Rank, Space> take() { return std::move(*reference_); }

private:
  detail::ResultWriter writer() {
    OtherPrecisions<Rank, Space>& other = *reference_->other_precisions;
    return {reference_->values.data(),
            reference_->bounds.data(),
            other.gains.data(),
            other.float_errors.data(),
            other.model,
            awaits_epilogue};
  }

  std::optional<Reference<Rank, Space>> reference_;
};

} // namespace weft
