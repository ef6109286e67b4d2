// Over all axes, a reduction waits and returns its value. Given `axes`, it returns a tensor without them, in the
// input's space and in stream order.
export module weft.algorithm:reduce;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :reduce_kernels;
import :reduce_plan;
import :reductions;

namespace weft {

template <class Reduction>
using ReductionOutput = decltype(std::declval<const Reduction&>().result(std::declval<const Reduction&>().identity));

/// The library has the kernels of these, since nearly every test would else compile them.
template <class Reduction>
concept CommonSum = std::same_as<Reduction, SumReduction<float>> || std::same_as<Reduction, SumReduction<Half>> ||
                    std::same_as<Reduction, SumReduction<BFloat16>> || std::same_as<Reduction, SumReduction<double>> ||
                    std::same_as<Reduction, SumReduction<std::int32_t>>;

void launch_common_sum(detail::DynamicExecutor executor, DataType type, bool keeps_axes, const ReduceRequest& request);

template <Executor E, class X, class Reduction, class Output>
void reduce_into(const char* operation, const E& executor, const X& tensor, std::uint64_t axes,
                 const Reduction& reduction, const Output& output) {
  const auto view = tensor.view();
  static_assert(view.rank < 64, "a reduction takes ranks up to 63");
  if constexpr (requires { Reduction::needs_elements; })
    for (std::size_t axis = 0; axis < view.rank; ++axis)
      check(view.shape()[axis] > 0 || (axes >> axis & 1) == 0, "{}: axis {} of the shape {} has no elements", operation,
            axis, view.shape());
  if (output.numel() == 0)
    return;
  detail::prepare(executor, tensor);
  bool needs_positions = false;
  if constexpr (requires { Reduction::needs_positions; })
    needs_positions = Reduction::needs_positions;
  const ReduceRequest request{{view.shape().data(), view.rank}, axes, detail::operand_of(view),
                              detail::operand_of(output),       0,    needs_positions};
  using T = detail::ElementOf<const X>;
  if constexpr (CommonSum<Reduction>)
    launch_common_sum(executor, data_type_of<T>, Output::rank > 0, request);
  else
    launch_reduction<T, (Output::rank > 0)>(executor, request, reduction);
}

template <Executor E, class X, class Reduction>
auto reduce_with(const char* operation, const E& executor, const X& tensor, const Reduction& reduction) {
  const detail::ExecutorScope scope{executor};
  Tensor<ReductionOutput<Reduction>, 0, detail::ResultSpace<E>> result{Extent<0>{}};
  reduce_into(operation, executor, tensor, ~std::uint64_t{0}, reduction, result.view());
  detail::wait_for(executor);
  return *result.data();
}

template <Executor E, class X, class Reduction, std::size_t Count>
auto reduce_with(const char* operation, const E& executor, const X& tensor, const Reduction& reduction,
                 const Extent<Count>& axes) {
  constexpr std::size_t rank = detail::tensor_rank<const X>;
  static_assert(Count <= rank, "a reduction was given more axes than its tensor has");
  std::uint64_t chosen = 0;
  for (const Index axis : axes)
    chosen |= std::uint64_t{1} << detail::axis_position(operation, axis, rank);
  check(std::cmp_equal(std::popcount(chosen), Count), "{}: the axes {} name one twice", operation, axes);

  Extent<rank - Count> shape;
  for (std::size_t axis = 0, kept = 0; axis < rank; ++axis)
    if ((chosen >> axis & 1) == 0)
      shape[kept++] = tensor.view().shape()[axis];
  const detail::ExecutorScope scope{executor};
  Tensor<ReductionOutput<Reduction>, rank - Count, detail::SpaceOf<const X>> result{shape};
  reduce_into(operation, executor, tensor, chosen, reduction, result.view());
  return result;
}

template <bool Largest, class X, std::size_t... Count>
auto extreme_index(const char* operation, const auto& executor, const X& tensor, const Extent<Count>&... axes) {
  auto found =
      reduce_with(operation, executor, tensor, ExtremeReduction<detail::ElementOf<const X>, Largest, true>{}, axes...);
  if constexpr (sizeof...(Count) == 0)
    return indices(tensor)(found);
  else
    return found;
}

} // namespace weft

export namespace weft {

/// Combines the elements, converted to the identity's type, by an operation that must be associative and commutative.
template <Element Value, std::invocable<Value, Value> Operation>
[[nodiscard]] Value reduce_tensor(const Executor auto& executor, const TensorLike auto& tensor, const Value& identity,
                                  const Operation& operation) {
  detail::check_kernel_function(executor, operation);
  return reduce_with("reduce_tensor", executor, tensor, UserReduction<Value, Operation>{identity, operation});
}

template <std::size_t Count, Element Value, std::invocable<Value, Value> Operation>
[[nodiscard]] auto reduce_tensor(const Executor auto& executor, const TensorLike auto& tensor,
                                 const Extent<Count>& axes, const Value& identity, const Operation& operation) {
  detail::check_kernel_function(executor, operation);
  return reduce_with("reduce_tensor", executor, tensor, UserReduction<Value, Operation>{identity, operation}, axes);
}

/// Integers add in 64 bits, which is the result's type. Narrow floats add in and give `float`; `float` adds in
/// `double`.
template <detail::NumberTensor X, std::size_t... Count>
[[nodiscard]] auto sum(const Executor auto& executor, const X& tensor, const Extent<Count>&... axes) {
  return reduce_with("sum", executor, tensor, SumReduction<detail::ElementOf<const X>>{}, axes...);
}

/// Returns the smallest element, or NaN if any is. Throws if a reduced axis is empty, as do the next three.
template <detail::RealTensor X, std::size_t... Count>
[[nodiscard]] auto min_value(const Executor auto& executor, const X& tensor, const Extent<Count>&... axes) {
  return reduce_with("min_value", executor, tensor, ExtremeReduction<detail::ElementOf<const X>, false, false>{},
                     axes...);
}

/// Returns the largest element, as `min_value` does the smallest.
template <detail::RealTensor X, std::size_t... Count>
[[nodiscard]] auto max_value(const Executor auto& executor, const X& tensor, const Extent<Count>&... axes) {
  return reduce_with("max_value", executor, tensor, ExtremeReduction<detail::ElementOf<const X>, true, false>{},
                     axes...);
}

/// Returns the first index of `min_value`. Given axes, it returns flat positions over those axes.
template <detail::RealTensor X, std::size_t... Count>
[[nodiscard]] auto min_index(const Executor auto& executor, const X& tensor, const Extent<Count>&... axes) {
  return extreme_index<false>("min_index", executor, tensor, axes...);
}

/// Returns the first index of `max_value`. Given axes, it returns flat positions over those axes.
template <detail::RealTensor X, std::size_t... Count>
[[nodiscard]] auto max_index(const Executor auto& executor, const X& tensor, const Extent<Count>&... axes) {
  return extreme_index<true>("max_index", executor, tensor, axes...);
}

/// Returns how many elements satisfy the predicate.
template <TensorLike X, std::predicate<detail::ElementOf<const X>> Predicate>
[[nodiscard]] Index count_if(const Executor auto& executor, const X& tensor, const Predicate& predicate) {
  detail::check_kernel_function(executor, predicate);
  return reduce_with("count_if", executor, tensor, CountReduction<Predicate>{0, predicate});
}

template <TensorLike X, std::size_t Count, std::predicate<detail::ElementOf<const X>> Predicate>
[[nodiscard]] auto count_if(const Executor auto& executor, const X& tensor, const Extent<Count>& axes,
                            const Predicate& predicate) {
  detail::check_kernel_function(executor, predicate);
  return reduce_with("count_if", executor, tensor, CountReduction<Predicate>{0, predicate}, axes);
}

/// Returns a norm as a `double`. Squares neither overflow nor vanish on the way.
[[nodiscard]] double norm(const Executor auto& executor, const detail::NumberTensor auto& tensor,
                          Norm kind = Norm::l2) {
  return reduce_with("norm", executor, tensor, NormReduction{{}, kind});
}

template <std::size_t Count>
[[nodiscard]] auto norm(const Executor auto& executor, const detail::NumberTensor auto& tensor,
                        const Extent<Count>& axes, Norm kind = Norm::l2) {
  return reduce_with("norm", executor, tensor, NormReduction{{}, kind}, axes);
}

// The same, on the tensor's own executor.
[[nodiscard]] auto reduce_tensor(const TensorLike auto& x, const auto&... rest) {
  return reduce_tensor(detail::executor_for(x), x, rest...);
}
[[nodiscard]] auto sum(const detail::NumberTensor auto& x, const auto&... axes) {
  return sum(detail::executor_for(x), x, axes...);
}
[[nodiscard]] auto min_value(const detail::RealTensor auto& x, const auto&... axes) {
  return min_value(detail::executor_for(x), x, axes...);
}
[[nodiscard]] auto max_value(const detail::RealTensor auto& x, const auto&... axes) {
  return max_value(detail::executor_for(x), x, axes...);
}
[[nodiscard]] auto min_index(const detail::RealTensor auto& x, const auto&... axes) {
  return min_index(detail::executor_for(x), x, axes...);
}
[[nodiscard]] auto max_index(const detail::RealTensor auto& x, const auto&... axes) {
  return max_index(detail::executor_for(x), x, axes...);
}
[[nodiscard]] auto count_if(const TensorLike auto& x, const auto&... rest) {
  return count_if(detail::executor_for(x), x, rest...);
}
[[nodiscard]] auto norm(const detail::NumberTensor auto& x, const auto&... rest) {
  return norm(detail::executor_for(x), x, rest...);
}

} // namespace weft
