export module weft.algorithm:fill;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :cpu_fill;
import :foreach;
import :gpu_fill;

namespace weft {

template <class T>
struct Constant {
  T value;

  constexpr T operator()(const auto& /*index*/) const { return value; }
};

/// A writable tensor that has a `buffer()`.
template <class X>
concept OwningTensor = WritableTensor<X> && requires(X& tensor) { tensor.buffer(); };

/// A function that gives a value for a `T` at each index of a shape of `Rank`.
template <class Function, class T, std::size_t Rank>
concept ValueFunction =
    detail::IndexFunction<Function, Rank> &&
    detail::ConvertsTo<std::remove_cvref_t<std::invoke_result_t<const Function&, const Extent<Rank>&>>, T>;

/// A lambda can convert to `bool`, but is no value.
template <class Value, class T, std::size_t Rank>
concept ValueFor = detail::ConvertsTo<Value, T> && !detail::IndexFunction<Value, Rank>;

} // namespace weft

export namespace weft {

/// Sets each element to `function(index)`, converted as by `convert`. Padding is left alone.
template <WritableTensor X, ValueFunction<detail::ElementOf<X>, detail::tensor_rank<X>> Function>
void fill_tensor(const Executor auto& executor, X&& tensor, const Function& function) {
  const auto view = tensor.view();
  detail::check_kernel_function(executor, function);
  if (view.numel() == 0)
    return;
  detail::check_writable("fill_tensor", {view.shape().data(), view.rank}, view.strides().data());
  detail::prepare(executor, tensor);
  run_fill(executor, view.data(), view.layout(), function);
}

template <WritableTensor X, ValueFunction<detail::ElementOf<X>, detail::tensor_rank<X>> Function>
void fill_tensor(X&& tensor, const Function& function) {
  fill_tensor(detail::executor_for(tensor), tensor, function);
}

/// Sets each element to `value`.
template <WritableTensor X>
void fill_tensor(const Executor auto& executor, X&& tensor,
                 const ValueFor<detail::ElementOf<X>, detail::tensor_rank<X>> auto& value) {
  fill_tensor(executor, tensor, Constant{convert<detail::ElementOf<X>>(value)});
}

template <WritableTensor X>
void fill_tensor(X&& tensor, const ValueFor<detail::ElementOf<X>, detail::tensor_rank<X>> auto& value) {
  fill_tensor(detail::executor_for(tensor), tensor, value);
}

template <class T, std::size_t Rank, class Space, ValueFunction<T, Rank> Function>
void fill_tensor(const Executor auto& executor, const NestedView<T, Rank, Space>& view, const Function& function) {
  check(is_injective(detail::leaf_axes(view.layout().layout)), "fill_tensor: the destination {} repeats an element",
        view.layout().layout);
  detail::check_kernel_function(executor, function);
  detail::prepare(executor, view.storage());
  if (numel(view.shape()) > 0)
    run_foreach(executor, view.shape(),
                [view, function](const Extent<Rank>& index) { view[index] = convert<T>(function(index)); });
}

template <class T, std::size_t Rank, class Space, ValueFunction<T, Rank> Function>
void fill_tensor(const NestedView<T, Rank, Space>& view, const Function& function) {
  fill_tensor(detail::default_executor<Space>(), view, function);
}

template <class T, std::size_t Rank, class Space>
void fill_tensor(const Executor auto& executor, const NestedView<T, Rank, Space>& view,
                 const ValueFor<T, Rank> auto& value) {
  fill_tensor(executor, view, Constant{convert<T>(value)});
}

template <class T, std::size_t Rank, class Space>
void fill_tensor(const NestedView<T, Rank, Space>& view, const ValueFor<T, Rank> auto& value) {
  fill_tensor(detail::default_executor<Space>(), view, value);
}

/// Sets each element of an owner's `buffer()`, padding too, to `function(offset in the buffer)`.
template <OwningTensor X, std::invocable<Index> Function>
void fill_tensor_buffer(const Executor auto& executor, X& tensor, const Function& function) {
  const auto buffer = tensor.buffer();
  detail::check_kernel_function(executor, function);
  detail::prepare(executor, tensor);
  if (!buffer.empty())
    run_fill(executor, buffer.data(), Layout{Extent{buffer.size()}},
             [function](const Extent<1>& offset) { return function(offset[0]); });
}

template <OwningTensor X, std::invocable<Index> Function>
void fill_tensor_buffer(X& tensor, const Function& function) {
  fill_tensor_buffer(detail::executor_for(tensor), tensor, function);
}

/// Sets every byte of an owner's `buffer()` to zero.
template <Executor E, OwningTensor X>
void clear_tensor_buffer(const E& executor, X& tensor) {
  detail::prepare(executor, tensor);
  if constexpr (std::same_as<E, Cpu>)
    detail::fill_bytes(executor, tensor.buffer().data(), tensor.buffer().size_bytes(), 0);
  else
    fill_bytes_async(executor, tensor.buffer(), 0);
}

template <OwningTensor X>
void clear_tensor_buffer(X& tensor) {
  clear_tensor_buffer(detail::executor_for(tensor), tensor);
}

} // namespace weft
