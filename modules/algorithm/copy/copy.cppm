export module weft.algorithm:copy;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :elementwise;
import :fill;
import :foreach;
import :transform;

export namespace weft::detail {

/// `copy_tensor` for views of one shape, of which at most one is in host memory if there is a stream.
/// Their elements are of one type, or each of a `DataType`.
void copy_view(detail::DynamicExecutor executor, const DynamicView& source, const DynamicView& destination);

/// A view that an executor can read: the given one, or a copy on the device if a stream is to read host memory.
class ReadableView {
public:
  ReadableView(detail::DynamicExecutor executor, const DynamicView& view);

  [[nodiscard]] const DynamicView& view() const { return view_; }

private:
  DynamicView view_;
  std::optional<DynamicTensor> upload_;
};

} // namespace weft::detail

namespace weft {

/// `copy_view` with the body that moves the elements. It runs on the stream if the copy crosses from or to the host.
void copy_view_with(detail::DynamicExecutor executor, const detail::DynamicView& source,
                    const detail::DynamicView& destination, detail::LoopBody body);

std::string describe_copy(const detail::DynamicView& source, const detail::DynamicView& destination);

/// The ranks agree, and the elements convert.
template <class Source, class Destination>
concept CopiesTo = detail::tensor_rank<Source> == detail::tensor_rank<Destination> &&
                   detail::ConvertsTo<detail::ElementOf<Source>, detail::ElementOf<Destination>>;

template <std::size_t Rank>
void check_same_shape(const Extent<Rank>& source, const Extent<Rank>& destination) {
  check(source == destination, "copy_tensor: the source has the shape {} and the destination {}", source, destination);
}

/// A nested view with an axis per leaf, and a flat view of its shape split the same way.
template <class Nested, class Flat>
auto split_by_leaves(const Nested& nested, const Flat& flat) {
  const auto leaves = detail::leaf_axes(nested.layout().layout);
  return std::pair{nested.storage().as_strided(leaves.shape(), leaves.strides()), reshape(flat, leaves.shape())};
}

template <class T>
inline constexpr bool is_nested_view = false;
template <class T, std::size_t Rank, class Space>
inline constexpr bool is_nested_view<NestedView<T, Rank, Space>> = true;

} // namespace weft

export namespace weft {

/// Copies between any two layouts, types and spaces, converting as `convert` does. Padding is never written.
/// Overlap gives the result of reading everything first. Unequal shapes, or a destination that repeats an element,
/// throw. With a `HostSpace` tensor on either side, it has finished when it returns.
template <Executor E, TensorLike Source, WritableTensor Destination>
  requires CopiesTo<const Source, Destination>
void copy_tensor(const E& executor, const Source& source, Destination&& destination) {
  using From = detail::ElementOf<const Source>;
  using To = detail::ElementOf<Destination>;
  using FromSpace = detail::SpaceOf<const Source>;
  using ToSpace = detail::SpaceOf<Destination>;
  const auto from = source.view();
  const auto to = destination.view();
  check_same_shape(from.shape(), to.shape());

  if constexpr (!std::same_as<E, Cpu> && std::same_as<FromSpace, HostSpace> && std::same_as<ToSpace, HostSpace>) {
    executor.synchronize();
    copy_tensor(Cpu{}, from, to);
  } else {
    if constexpr (std::same_as<E, Cpu>)
      detail::prepare(executor, source, destination);
    else
      detail::declare(executor, source, destination);
    if constexpr (std::same_as<From, To> ||
                  (detail::CoreNumber<From> && detail::CoreNumber<To> && !detail::Saturating<To>))
      detail::copy_view(executor, detail::dynamic_view(from), detail::dynamic_view(to));
    else
      copy_view_with(executor, detail::dynamic_view(from), detail::dynamic_view(to),
                     Transformer<std::identity, To, From>{}.template body<detail::PlatformOf<E>>());
  }
}

/// Copies from or to a nested view. Without a swizzle, each leaf is an axis, and the copy is as fast as any other.
template <Executor E, class Source, class Destination>
  requires is_nested_view<Source> || is_nested_view<std::remove_cvref_t<Destination>>
void copy_tensor(const E& executor, const Source& source, Destination&& destination) {
  check_same_shape(source.shape(), destination.shape());
  if (numel(source.shape()) == 0)
    return;
  using Target = std::remove_cvref_t<Destination>;
  const detail::ExecutorScope scope{executor};
  const auto packed_scratch = [&]<class T>(std::type_identity<T>) {
    return Tensor<T, Source::rank, detail::ScratchSpace<E>>{source.shape()};
  };

  // A swizzled side goes through a packed tensor, which also settles any overlap and any change of space.
  if constexpr (is_nested_view<Source>) {
    if constexpr (!is_nested_view<Target>)
      if (source.layout().swizzle.block_size() == 1) {
        detail::declare(executor, destination);
        const auto [from, to] = split_by_leaves(source, destination.view());
        return copy_tensor(executor, from, to);
      }
    if constexpr (AccessibleFrom<typename Source::Space, detail::PlatformOf<E>>) {
      auto packed = packed_scratch(std::type_identity<typename Source::value_type>{});
      fill_tensor(executor, packed, [source](const auto& index) { return source[index]; });
      copy_tensor(executor, packed, destination);
    } else {
      Tensor<typename Source::value_type, Source::rank, HostSpace> packed{source.shape()};
      copy_tensor(Cpu{}, source, packed);
      copy_tensor(executor, packed, destination);
    }
  } else if (destination.layout().swizzle.block_size() == 1) {
    detail::declare(executor, source);
    const auto [to, from] = split_by_leaves(destination, source.view());
    copy_tensor(executor, from, to);
  } else if constexpr (AccessibleFrom<typename Target::Space, detail::PlatformOf<E>>) {
    auto packed = packed_scratch(std::type_identity<typename Target::value_type>{});
    copy_tensor(executor, source, packed);
    fill_tensor(executor, destination,
                [from = std::as_const(packed).view()](const auto& index) { return from[index]; });
  } else {
    Tensor<typename Target::value_type, Source::rank, HostSpace> packed{source.shape()};
    copy_tensor(executor, source, packed);
    copy_tensor(Cpu{}, packed, destination);
  }
}

template <class Source, class Destination>
  requires(TensorLike<const Source> || is_nested_view<Source>)
void copy_tensor(const Source& source, Destination&& destination) {
  copy_tensor(detail::executor_between<typename Source::Space, typename std::remove_cvref_t<Destination>::Space>(),
              source, destination);
}

/// Returns, in words, how `copy_tensor` would move one tensor to another of the same type and platform.
template <TensorLike Source, TensorLike Destination>
  requires CopiesTo<const Source, const Destination>
[[nodiscard]] std::string describe_copy_plan(const Source& source, const Destination& destination) {
  const auto from = source.view();
  const auto to = destination.view();
  check_same_shape(from.shape(), to.shape());
  return describe_copy(detail::dynamic_view(from), detail::dynamic_view(to));
}

/// Returns a packed copy in `HostSpace`, once it is complete.
template <TensorLike X>
[[nodiscard]] auto to_host(const Executor auto& executor, const X& tensor,
                           std::source_location where = std::source_location::current()) {
  Tensor<detail::ElementOf<const X>, detail::tensor_rank<const X>, HostSpace> result{
      tensor.view().shape(), default_resource<HostSpace>(), where};
  copy_tensor(executor, tensor, result);
  return result;
}

template <TensorLike X>
[[nodiscard]] auto to_host(const X& tensor, std::source_location where = std::source_location::current()) {
  return to_host(detail::executor_between<detail::SpaceOf<const X>, HostSpace>(), tensor, where);
}

/// Returns a packed copy on the stream's device.
template <TensorLike X>
[[nodiscard]] auto to_device(const StreamRef& stream, const X& tensor,
                             std::source_location where = std::source_location::current()) {
  const ScopedStream scope{stream};
  Tensor<detail::ElementOf<const X>, detail::tensor_rank<const X>> result{tensor.view().shape(), default_resource(),
                                                                          where};
  copy_tensor(stream, tensor, result);
  return result;
}

template <TensorLike X>
[[nodiscard]] auto to_device(const X& tensor, std::source_location where = std::source_location::current()) {
  return to_device(current_stream(), tensor, where);
}

/// Returns the address of index zero of each slice along `axis`, in device memory, as batched BLAS calls take them.
template <detail::Viewable X>
  requires(AccessibleFrom<detail::SpaceOf<X>, Gpu> && detail::tensor_rank<X> > 0)
[[nodiscard]] auto batch_pointers(const StreamRef& stream, X&& tensor, Index axis) {
  const auto view = tensor.view();
  const std::size_t at = detail::axis_position("batch_pointers", axis, view.rank);
  const ScopedStream scope{stream};
  Tensor<decltype(view.data()), 1> pointers{Extent{view.shape()[at]}};
  detail::declare(stream, tensor);
  fill_tensor(stream, pointers,
              [first = view.data(), stride = view.numel() > 0 ? view.strides()[at] : 0](const Extent<1>& slice) {
                return first + slice[0] * stride;
              });
  return pointers;
}

template <detail::Viewable X>
[[nodiscard]] auto batch_pointers(X&& tensor, Index axis) {
  return batch_pointers(current_stream(), tensor, axis);
}

} // namespace weft
