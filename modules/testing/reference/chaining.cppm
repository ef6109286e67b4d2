// Steps of the user's own in a chain of references.
module;
#include <weft/attributes.hpp>
export module weft.testing:chaining;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :operands;
import :precision;
import :reference;

export namespace weft {

/// Settings of `reference_transform`.
struct TransformOptions {
  /// The kernel's own error, as so many roundings to the accumulator's type of each operand and of the result.
  double roundings = 4;
  Precision precision = {};
};

namespace detail {
/// `reference_transform` for a function of whole tensors of `double`. It gets its arguments along the first axis, with
/// the trials along the second, and returns the result of each trial.
void transform_in_bulk(const StreamRef* stream, std::span<const DynamicOperand> operands,
                       const TransformOptions& options,
                       const std::function<DynamicOperand(const DynamicTensor&)>& function, ResultSink& result);
} // namespace detail

} // namespace weft

namespace weft {

/// Returns the shape to which all the operands broadcast.
std::vector<Index> common_shape(std::span<const detail::DynamicOperand> operands);

/// Returns the `ValueAndError` of each operand in turn, for each index of the shape.
detail::DynamicTensor interleave(const StreamRef* stream, std::span<const detail::DynamicOperand> operands,
                                 const std::vector<Index>& shape, const Precision& precision);

/// One element of a `reference_transform`. Its function is tried on the operands as they are, and then on each in turn
/// at both ends of its error.
struct TransformTrials {
  const ValueAndError* given;
  int operands;
  double roundings;
  double unit;

  [[nodiscard]] WEFT_INLINE double distance(int operand) const {
    return given[operand].error + roundings * unit * __builtin_fabs(given[operand].value);
  }

  [[nodiscard]] WEFT_INLINE double argument(int trial, int operand) const {
    const double value = given[operand].value;
    return trial == 2 * operand + 1   ? value + distance(operand)
           : trial == 2 * operand + 2 ? value - distance(operand)
                                      : value;
  }

  WEFT_INLINE void store(const detail::ResultWriter& write, Index at, const auto& result_of) const {
    const double result = result_of(0);
    ErrorBound error = roundings * __builtin_fabs(result) * ErrorBound{unit, 1};
    for (int operand = 0; operand < operands; ++operand) {
      const double size = __builtin_fabs(given[operand].value);
      const double above = result_of(2 * operand + 1);
      const double below = result_of(2 * operand + 2);
      double change = largest_change(result, above, below);
      // An exact whole number may be an index or a mask. A kernel does not slip over a step of the function there.
      if (given[operand].error == 0 && size == __builtin_rint(size))
        change = (above > result) != (below > result)
                     ? __builtin_fmin(__builtin_fabs(above - result), __builtin_fabs(below - result))
                     : 0;
      if (change > 0 && size < std::numeric_limits<double>::infinity())
        error = error + change * ErrorBound{1, roundings * size / distance(operand), size / distance(operand)};
    }
    write(at, result, error);
  }
};

ErrorModel transform_model(std::span<const detail::DynamicOperand> operands, const TransformOptions& options);

/// Applies `rearrange` to each tensor of a reference.
template <std::size_t Rank, class Space>
auto rearrange_parts(const Reference<Rank, Space>& from, const auto& rearrange) {
  auto values = rearrange(from.values);
  constexpr std::size_t rank = detail::tensor_rank<decltype(values)>;
  Reference<rank, Space> result{std::move(values), rearrange(from.bounds), from.output};
  if (const auto& other = from.other_precisions; other && other->gains.layout() == from.bounds.layout())
    result.other_precisions = {rearrange(other->gains),
                               other->model.own != OwnPrecision::none ? rearrange(other->float_errors)
                                                                      : Tensor<double, rank, Space>{Extent<rank>{}},
                               other->model};
  return result;
}

} // namespace weft

export namespace weft {

/// Returns `function(operands...)` for each element, in `double`. The operands broadcast. Their bounds are carried
/// through by evaluating the function at both ends of each.
template <class Function, ReferenceOperand... Operands>
  requires(sizeof...(Operands) > 0)
[[nodiscard]] auto reference_transform(const TransformOptions& options, const Function& function,
                                       const Operands&... operands) {
  const auto executor = reference_executor<Operands...>();
  const detail::DynamicOperand given[] = {dynamic_operand(executor, operands)...};
  const std::vector<Index> shape = common_shape(given);
  const detail::DynamicTensor cells = interleave(detail::stream_of(executor), given, shape, options.precision);
  Result<std::max({operand_rank<Operands>...}), ReferenceSpace<Operands...>> result;
  [&]<std::size_t... Operand>(std::index_sequence<Operand...>) {
    tensor_foreach(executor, Extent{detail::element_count(shape)},
                   [function, roundings = options.roundings, all = cells.view().data<const ValueAndError>(),
                    write = result.open(shape, transform_model(given, options))](const Extent<1>& at) {
                     const TransformTrials trials{all + at[0] * sizeof...(Operand), sizeof...(Operand), roundings,
                                                  write.model.accumulator};
                     trials.store(write, at[0], [&](int trial) {
                       return convert<double>(function(trials.argument(trial, Operand)...));
                     });
                   });
  }(std::index_sequence_for<Operands...>{});
  return result.take();
}

template <class Function, ReferenceOperand... Operands>
  requires(sizeof...(Operands) > 0)
[[nodiscard]] auto reference_transform(const Function& function, const Operands&... operands) {
  return reference_transform(TransformOptions{}, function, operands...);
}

/// Returns a copy of the part of a reference that `view_of(tensor)` gives, such as a slice or a permutation.
template <std::size_t Rank, class Space>
[[nodiscard]] auto reference_rearranged(const Reference<Rank, Space>& reference, const auto& view_of) {
  return rearrange_parts(reference, [&]<class T>(const Tensor<T, Rank, Space>& tensor) {
    const auto view = view_of(tensor);
    Tensor<T, detail::tensor_rank<decltype(view)>, Space> copy{view.shape()};
    copy_tensor(view, copy);
    return copy;
  });
}

/// Returns the reference of that shape which has `reference[source_of(index)]` at each index.
/// A source outside the reference gives NaN.
template <std::size_t Rank, class Space, std::size_t NewRank, class SourceOf>
  requires std::convertible_to<std::invoke_result_t<const SourceOf&, const Extent<NewRank>&>, Extent<Rank>>
[[nodiscard]] auto reference_rearranged(const Reference<Rank, Space>& reference, const Extent<NewRank>& shape,
                                        const SourceOf& source_of) {
  return rearrange_parts(reference, [&]<class T>(const Tensor<T, Rank, Space>& tensor) {
    Tensor<T, NewRank, Space> gathered{shape};
    tensor_foreach(reference_executor<Reference<Rank, Space>>(), shape,
                   [from = tensor.view(), to = gathered.view(), source_of](const Extent<NewRank>& index) {
                     const Extent<Rank> source = source_of(index);
                     bool is_inside = true;
                     for (std::size_t axis = 0; axis < Rank; ++axis)
                       is_inside = is_inside && source[axis] >= 0 && source[axis] < from.shape()[axis];
                     to[index] = is_inside ? from[source] : T{std::numeric_limits<float>::quiet_NaN()};
                   });
    return gathered;
  });
}

} // namespace weft
