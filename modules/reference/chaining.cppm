// Steps of the user's own in a chain of references.
module;
#include <weft/attributes.hpp>
export module weft.reference:chaining;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :elements;
import :error_model;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Settings of `reference_transform`.
struct TransformOptions {
  /// The kernel's own error, as so many roundings to the accumulator's type of each operand and of the result.
  double roundings = 4;
  Precision precision = {};
};

namespace detail {
/// `reference_transform` for a function of whole tensors of `double`. It gets its arguments along the first axis, with
/// the trials along the second, and returns the result of each trial. It is refused unless it is elementwise.
struct BulkTransform {
  /// What the operations of a call have shown the function to be. Each spares some trials.
  enum class Shown : std::uint8_t { nothing, elementwise, smooth };
  struct Results {
    DynamicOperand values; ///< They last through the next call.
    Shown shown = Shown::nothing;
  };

  /// Queues the work that fills packed memory, which the function provides.
  using WriteArguments = std::function<void(double* arguments)>;

  TransformOptions options;
  std::function<Results(const std::vector<Index>& shape, const WriteArguments& write, bool watches)> function;
  bool can_watch = false;
};

/// The `Step::compute` for a `BulkTransform`.
void transform_in_bulk(const StepCall& call);

/// Returns the flat position of each element plus 1, as `double`.
[[nodiscard]] DynamicTensor numbered_elements(DynamicExecutor executor, std::span<const Index> shape);

/// Returns the reference with the elements that `numbers` names, as `numbered_elements` does. The number 0 gives an
/// exact zero, and any that the reference lacks gives NaN.
[[nodiscard]] SharedReference gather_reference(DynamicExecutor executor, const DynamicReference& from,
                                               const DynamicView& numbers);
} // namespace detail

} // namespace weft

namespace weft {

/// An operand of a `reference_transform`, packed in the shape of the result.
struct TransformOperand : StoredElements {
  double rounding; ///< As an `Input` has them.
  double floor;
  double least_error; ///< The result of an earlier step is no index or mask, even where it is exact.

  [[nodiscard]] WEFT_INLINE ValueAndError operator[](Index at) const {
    const double element = value(at);
    const double size = __builtin_fabs(element);
    const bool is_kept = size * rounding <= 1 && element == __builtin_rint(element); // a small whole number
    const double lost =
        is_kept || !(size < std::numeric_limits<double>::infinity()) ? 0 : rounding_loss(size, rounding, floor);
    return {element, std::max(lost, element != 0 ? least_error : 0)};
  }
};

/// The operands of a `reference_transform`, and its result.
struct TransformPlan {
  TransformPlan(const detail::StepCall& call, const TransformOptions& options);

  std::vector<Index> shape;
  std::vector<TransformOperand> operands;
  std::vector<std::shared_ptr<const void>> owners;
  detail::ResultWriter write;
};

/// One element of a `reference_transform`. Its function is tried on the operands as they are, then on each in turn at
/// the upper end of its error, and then at the lower end. A caller may know those last results without trying.
template <class Given>
struct TransformTrials {
  Given given; ///< The `ValueAndError` of each operand, by its position.
  int operands;
  double roundings;
  double unit;

  [[nodiscard]] WEFT_INLINE double distance(const ValueAndError& operand) const {
    return operand.error + roundings * unit * __builtin_fabs(operand.value);
  }

  /// Returns what one trial takes for the operand at that position.
  [[nodiscard]] WEFT_INLINE double argument(int trial, int position, const ValueAndError& operand) const {
    return trial == 1 + position              ? operand.value + distance(operand)
           : trial == 1 + operands + position ? operand.value - distance(operand)
                                              : operand.value;
  }

  WEFT_INLINE void store(const detail::ResultWriter& write, Index at, const auto& result_of) const {
    const double result = result_of(0);
    if (write.bounds == nullptr)
      return write(at, result, {});
    ErrorBound error = roundings * __builtin_fabs(result) * ErrorBound{unit, 1};
    double slip = 0; // to another whole number, which a kernel on integers makes if it scales them in `float`
    for (int operand = 0; operand < operands; ++operand) {
      const ValueAndError own = given[operand];
      const double size = __builtin_fabs(own.value);
      const double above = result_of(1 + operand);
      const double below = result_of(1 + operands + operand);
      double change = largest_change(result, above, below);
      // An exact whole number may be an index or a mask. A kernel does not slip over a step of the function there.
      if (own.error == 0 && size == __builtin_rint(size))
        change = (above > result) != (below > result)
                     ? __builtin_fmin(__builtin_fabs(above - result), __builtin_fabs(below - result))
                     : 0;
      if (const double gain = size / distance(own); change > 0 && size < std::numeric_limits<double>::infinity())
        error = error + change * ErrorBound{1, roundings * gain, gain};
      if (above == __builtin_rint(above) && below == __builtin_rint(below) && own.error > 0)
        slip = std::max(slip, change);
      error.exceeds_double |= size >= 0x1p53;
    }
    write(at, result, error, result == __builtin_rint(result) ? slip : error.total);
  }
};

/// The options of a step that applies a user's function.
template <Executor E, class Function, std::size_t... Operand>
struct UserTransform {
  const TransformOptions& options;
  const Function& function;

  static void compute(const detail::StepCall& call) {
    const auto& given = *static_cast<const UserTransform*>(call.options);
    const TransformPlan plan{call, given.options};
    const auto visit = [apply = given.function, roundings = given.options.roundings, write = plan.write,
                        operands = std::array{plan.operands[Operand]...}](const Extent<1>& at) {
      const TransformTrials trials{std::array{operands[Operand][at[0]]...}, sizeof...(Operand), roundings,
                                   write.model.accumulator};
      trials.store(write, at[0], [&](int trial) {
        return convert<double>(apply(trials.argument(trial, Operand, trials.given[Operand])...));
      });
    };
    if constexpr (std::same_as<E, Cpu>)
      tensor_foreach(Cpu{}, Extent{plan.write.count}, visit);
    else
      tensor_foreach(call.executor.stream(), Extent{plan.write.count}, visit);
  }
};

/// Returns a tensor that holds the flat position of each element of a reference, plus 1.
template <std::size_t Rank, class Space>
Tensor<double, Rank, Space> numbers_of(DynamicExecutor executor, const Reference<Rank, Space>& reference) {
  const Extent<Rank>& shape = reference.values.shape();
  return Tensor<double, Rank, Space>{shape,
                                     detail::lend<Space>(detail::numbered_elements(executor, {shape.data(), Rank}))};
}

template <std::size_t Rank, class Space, TensorLike Numbers>
auto gathered(DynamicExecutor executor, const Reference<Rank, Space>& reference, const Numbers& numbers) {
  return detail::typed_reference<detail::tensor_rank<const Numbers>, Space>(detail::gather_reference(
      executor, *detail::dynamic_reference(executor, reference), detail::dynamic_view(numbers.view())));
}

} // namespace weft

export namespace weft {

/// Returns `function(operands...)` for each element, in `double`. The operands broadcast.
template <class Function, ReferenceOperand... Operands>
  requires(sizeof...(Operands) > 0)
[[nodiscard]] auto reference_transform(const TransformOptions& options, const Function& function,
                                       const Operands&... operands) {
  return [&]<std::size_t... Operand>(std::index_sequence<Operand...>) {
    using Transform = UserTransform<decltype(detail::reference_executor<Operands...>()), Function, Operand...>;
    const Transform transform{options, function};
    return run_reference<std::max({operand_rank<Operands>...})>({Transform::compute, &transform}, NoEpilogue{},
                                                                operands...);
  }(std::index_sequence_for<Operands...>{});
}

template <class Function, ReferenceOperand... Operands>
  requires(sizeof...(Operands) > 0)
[[nodiscard]] auto reference_transform(const Function& function, const Operands&... operands) {
  return reference_transform(TransformOptions{}, function, operands...);
}

/// Returns a copy of the part of a reference that `view_of(tensor)` gives, such as a slice or a permutation.
template <std::size_t Rank, class Space>
[[nodiscard]] auto reference_rearranged(const Reference<Rank, Space>& reference, const auto& view_of) {
  const auto executor = detail::reference_executor<Reference<Rank, Space>>();
  const auto numbers = numbers_of(executor, reference);
  return gathered(executor, reference, view_of(numbers));
}

/// Returns the reference of that shape which has `reference[source_of(index)]` at each index.
/// A source outside the reference gives NaN.
template <std::size_t Rank, class Space, std::size_t NewRank, class SourceOf>
  requires std::convertible_to<std::invoke_result_t<const SourceOf&, const Extent<NewRank>&>, Extent<Rank>>
[[nodiscard]] auto reference_rearranged(const Reference<Rank, Space>& reference, const Extent<NewRank>& shape,
                                        const SourceOf& source_of) {
  const auto executor = detail::reference_executor<Reference<Rank, Space>>();
  Tensor<double, NewRank, Space> numbers{shape};
  tensor_foreach(
      executor, shape,
      [from = Layout{reference.values.shape()}, to = numbers.view(), source_of](const Extent<NewRank>& index) {
        const Extent<Rank> source = source_of(index);
        bool is_inside = true;
        for (std::size_t axis = 0; axis < Rank; ++axis)
          is_inside = is_inside && source[axis] >= 0 && source[axis] < from.shape()[axis];
        to[index] = is_inside ? static_cast<double>(from(source) + 1) : -1;
      });
  return gathered(executor, reference, numbers);
}

} // namespace weft
