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
struct ErrorGains {
  BFloat16 per_accumulator_unit;
  BFloat16 per_input_unit;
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

template <class Space, std::size_t Rank>
Reference<Rank, Space> make_reference(const Extent<Rank>& shape, const ErrorModel& model) {
  using Doubles = Tensor<double, Rank, Space>;
  return {Doubles{shape}, Doubles{shape}, model.output_type,
          OtherPrecisions<Rank, Space>{Tensor<ErrorGains, Rank, Space>{shape},
                                       Doubles{model.own != OwnPrecision::none ? shape : Extent<Rank>{}}, model}};
}

struct NoEpilogue {
  constexpr double operator()(double value, const auto& /*index*/) const { return value; }
};

/// Applies the epilogue to a value, carries its error through it, and stores both.
template <std::size_t Rank, class Space, class Epilogue>
struct ResultWriter {
  static constexpr bool has_epilogue = !std::same_as<Epilogue, NoEpilogue>;
  static constexpr double float_unit = 0x1p-24;
  static constexpr double epilogue_roundings = 4;

  TensorView<double, Rank, Space> values;
  double* bounds;
  ErrorGains* gains;
  double* float_errors;
  ErrorModel model;
  Epilogue epilogue;

  WEFT_INLINE void operator()(const Extent<Rank>& index, double value, const ErrorBound& error) const {
    const double result = at(value, index);
    const double carried = carry(value, result, error.total, index);
    const double rounded = has_epilogue ? epilogue_roundings * model.accumulator * __builtin_fabs(result) : 0;
    const double bound = model.stored(result, carried + rounded);
    const double slope = error.total > 0 ? carried / error.total : 0;

    const Index offset = values.layout()(index);
    values.data()[offset] = result;
    bounds[offset] = bound;
    gains[offset] = {slope * error.per_accumulator_unit, slope * error.per_input_unit};
    if (model.own == OwnPrecision::doubles)
      float_errors[offset] = bound * (1 - 0x1p-27); // 29 more digits, less 2 for the reference's own errors
    else if (model.own == OwnPrecision::integers)
      float_errors[offset] = std::max(bound - integer_bound(value, result, index), 0.0);
  }

private:
  [[nodiscard]] WEFT_INLINE double at(double value, const Extent<Rank>& index) const {
    return convert<double>(epilogue(value, index));
  }

  /// An end at which the epilogue gives NaN, as a root does below zero, is left out.
  [[nodiscard]] WEFT_INLINE double carry(double value, double result, double error, const Extent<Rank>& index) const {
    if constexpr (has_epilogue)
      return __builtin_fmax(__builtin_fmax(__builtin_fabs(at(value + error, index) - result),
                                           __builtin_fabs(at(value - error, index) - result)),
                            0);
    else
      return error;
  }

  /// The sum is exact, but a kernel may scale it, or apply the epilogue, in `float`.
  [[nodiscard]] WEFT_INLINE double integer_bound(double value, double result, const Extent<Rank>& index) const {
    const bool is_exact = !has_epilogue && value == __builtin_rint(value);
    const double error =
        is_exact ? 0 : carry(value, result, epilogue_roundings * float_unit * __builtin_fabs(value), index);
    return error + model.underflow;
  }
};

template <std::size_t Rank, class Space, class Epilogue>
auto writer_for(Reference<Rank, Space>& result, const Epilogue& epilogue) {
  static_assert(std::invocable<const Epilogue&, double, const Extent<Rank>&>,
                "an epilogue takes a double and its index");
  OtherPrecisions<Rank, Space>& other = *result.other_precisions;
  return ResultWriter<Rank, Space, Epilogue>{result.values.view(),      result.bounds.data(), other.gains.data(),
                                             other.float_errors.data(), other.model,          epilogue};
}

} // namespace weft
