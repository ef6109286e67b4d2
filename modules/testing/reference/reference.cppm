// What the reference operations share: their operands, their result and their model of rounding errors.
module;
#include <weft/attributes.hpp>
export module weft.testing:reference;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :tolerance;

export namespace weft {

/// The types of the kernel under test, from which a reference derives its bounds.
struct Precision {
  DataType input = DataType::float32; ///< What the kernel rounds its operands to, if they are any finer.
  DataType accumulator = DataType::float32;
  DataType output = DataType::float32;
};

/// The result of a reference operation. Pass it to `compare` as the expected side.
template <std::size_t Rank, MemorySpace InSpace = DeviceSpace>
struct Reference {
  using Space = InSpace;
  Tensor<double, Rank, Space> values;
  Tensor<double, Rank, Space> bounds; ///< How far a correct kernel may be from each value.
  DataType output =
      DataType::float32; ///< The type whose rounding they allow for. `compare` adds that of a coarser one.
};

/// An operand given as a shape and a function of the index, which is copied into the reference's kernel.
template <std::size_t Rank, detail::IndexFunction<Rank> Function>
struct Computed {
  Extent<Rank> shape;
  Function function;
};

namespace detail {
template <class T>
inline constexpr bool is_computed = false;
template <std::size_t Rank, class Function>
inline constexpr bool is_computed<Computed<Rank, Function>> = true;
} // namespace detail

} // namespace weft

namespace weft {

/// A tensor of real numbers, or a `Computed`.
template <class T>
concept ReferenceOperand = detail::RealTensor<T> || detail::is_computed<T>;

/// An operand as a kernel reads it.
template <std::size_t Rank, class Read>
struct Source {
  static constexpr std::size_t rank = Rank;
  using Value = std::remove_cvref_t<std::invoke_result_t<const Read&, const Extent<Rank>&>>;
  Extent<Rank> shape;
  Read read;

  [[nodiscard]] WEFT_INLINE double operator[](const Extent<Rank>& index) const { return convert<double>(read(index)); }
};

template <class View>
struct ReadView {
  View view;
  WEFT_INLINE auto operator()(const Extent<View::rank>& index) const { return view[index]; }
};

template <ReferenceOperand X>
auto source_of(const auto& executor, const X& operand) {
  if constexpr (detail::is_computed<X>) {
    static_cast<void>(numel(operand.shape));
    detail::check_kernel_function(executor, operand.function);
    return Source{operand.shape, operand.function};
  } else {
    detail::prepare(executor, operand);
    return Source{operand.view().shape(), ReadView{operand.view()}};
  }
}

template <class X>
inline constexpr std::size_t operand_rank = detail::tensor_rank<const X>;
template <std::size_t Rank, class Function>
inline constexpr std::size_t operand_rank<Computed<Rank, Function>> = Rank;

/// Returns `value` along every axis.
template <std::size_t Rank>
constexpr Extent<Rank> all_axes(Index value) {
  Extent<Rank> extent;
  for (Index& entry : extent)
    entry = value;
  return extent;
}

struct ReadZero {
  constexpr double operator()(const auto& /*index*/) const { return 0; }
};

/// An operand that broadcasts to anything and adds nothing.
template <std::size_t Rank>
Computed<Rank, ReadZero> zero_operand() {
  return {all_axes<Rank>(1), {}};
}

template <class X>
concept OnHost = TensorLike<const X> && std::same_as<detail::SpaceOf<const X>, HostSpace>;

/// A reference runs on the `Cpu` if an operand is a host tensor, and else on the current stream.
template <class... Operands>
using ReferenceSpace = std::conditional_t<(OnHost<Operands> || ...), HostSpace, DeviceSpace>;

template <class Space, std::size_t Rank>
Reference<Rank, Space> make_reference(const Extent<Rank>& shape) {
  return {Tensor<double, Rank, Space>{shape}, Tensor<double, Rank, Space>{shape}};
}

struct SumOfProducts {
  double sum = 0;
  double squares = 0;

  WEFT_INLINE void add(double product) {
    sum += product;
    squares = detail::fused(product, product, squares);
  }
};

/// Rounding errors are taken as independent, so they grow with the root of their number (docs/testing.md).
struct ErrorModel {
  /// The standard deviations allowed, with room for partial sums that stray further than usual.
  static constexpr double confidence = 6;

  ErrorModel(const Precision& precision, std::initializer_list<int> operand_digits);

  double input;   ///< The unit roundoff of the input type.
  double operand; ///< The sum of that over the operands that the kernel must round.
  double accumulator;
  double drift; ///< For each term. Matrix units add `float` by truncating, which errs to one side.
  double output;
  double underflow; ///< The largest absolute error around zero.
  DataType output_type;

  /// Returns the error of a sum of `count` terms, relative to the size of its partial sums.
  [[nodiscard]] WEFT_INLINE double growth(Index count) const {
    const auto terms = static_cast<double>(count);
    return confidence * accumulator * __builtin_sqrt(terms) + drift * terms;
  }

  [[nodiscard]] WEFT_INLINE double of(const SumOfProducts& terms, Index count) const {
    return growth(count) * __builtin_sqrt(terms.squares + terms.sum * terms.sum) +
           std::min(confidence / 2, __builtin_sqrt(static_cast<double>(count))) * operand *
               __builtin_sqrt(terms.squares);
  }

  /// Adds the rounding to the output type.
  [[nodiscard]] WEFT_INLINE double stored(double value, double error) const {
    return error + output * (__builtin_fabs(value) + error) + underflow;
  }
};

/// Returns what storing a result as one type costs, if the bounds allow only for a finer one.
Tolerance further_rounding(DataType stored, DataType allowed_for);

template <class... Sources>
ErrorModel error_model(const Precision& precision, const Sources&... /*operands*/) {
  return {precision, {std::numeric_limits<detail::ValueOf<typename Sources::Value>>::digits...}};
}

struct NoEpilogue {
  constexpr double operator()(double value, const auto& /*index*/) const { return value; }
};

/// Applies the epilogue to a value, carries its error through it, and stores both.
template <std::size_t Rank, class Space, class Epilogue>
struct ResultWriter {
  TensorView<double, Rank, Space> values;
  TensorView<double, Rank, Space> bounds;
  ErrorModel model;
  Epilogue epilogue;

  WEFT_INLINE void operator()(const Extent<Rank>& index, double value, double error) const {
    if constexpr (!std::same_as<Epilogue, NoEpilogue>) {
      const auto at = [&](double x) { return convert<double>(epilogue(x, index)); };
      const double result = at(value);
      error = std::max(__builtin_fabs(at(value + error) - result), __builtin_fabs(at(value - error) - result)) +
              4 * model.accumulator * __builtin_fabs(result);
      value = result;
    }
    values[index] = value;
    bounds[index] = model.stored(value, error);
  }
};

template <std::size_t Rank, class Space, class Epilogue>
auto writer_for(Reference<Rank, Space>& result, const ErrorModel& model, const Epilogue& epilogue) {
  static_assert(std::invocable<const Epilogue&, double, const Extent<Rank>&>,
                "an epilogue takes a double and its index");
  result.output = model.output_type;
  return ResultWriter<Rank, Space, Epilogue>{result.values.view(), result.bounds.view(), model, epilogue};
}

/// Calls `visit(index)` for each index of a shape in turn, within one thread.
template <std::size_t Rank>
WEFT_INLINE void each_index(const Extent<Rank>& shape, const auto& visit) {
  for (const Index length : shape)
    if (length == 0)
      return;
  for (Extent<Rank> index;;) {
    visit(std::as_const(index));
    bool carries = true;
#pragma unroll
    for (std::size_t pace = 0; pace < Rank; ++pace)
      if (carries) {
        Index& digit = index[Rank - 1 - pace];
        ++digit;
        carries = digit == shape[Rank - 1 - pace];
        digit = carries ? 0 : digit;
      }
    if (carries)
      return;
  }
}

} // namespace weft
