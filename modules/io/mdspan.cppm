// These take the standard's mdspan, Kokkos's or libcu++'s alike, so weft depends on none of them.
export module weft.io:mdspan;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

/// An `mdspan` whose mapping has strides.
template <class M>
concept StridedMdspan = requires(const M& span) {
  typename M::mapping_type;
  requires M::is_always_strided();
  { span.data_handle() } -> std::convertible_to<typename M::element_type*>;
};

} // namespace weft

export namespace weft {

/// Views an mdspan's elements. The caller vouches for the space.
template <MemorySpace Space, StridedMdspan M>
[[nodiscard]] constexpr TensorView<typename M::element_type, M::rank(), Space> from_mdspan(const M& span) {
  Extent<M::rank()> shape;
  Strides<M::rank()> strides;
  if constexpr (M::rank() > 0)
    for (std::size_t axis = 0; axis < M::rank(); ++axis) {
      shape[axis] = checked_cast<Index>(span.extent(axis));
      strides[axis] = checked_cast<Index>(span.stride(axis));
    }
  return {span.data_handle(), Layout{shape, strides}};
}

/// Returns an mdspan of type `M`. Throws if its extents, index type or layout cannot describe the tensor's.
template <StridedMdspan M, detail::Viewable X>
  requires(M::rank() == detail::tensor_rank<X>)
[[nodiscard]] constexpr M to_mdspan(X&& tensor) {
  using Integer = M::index_type;
  using Mapping = M::mapping_type;
  const auto view = tensor.view();
  static_cast<void>(checked_cast<Integer>(view.layout().element_space_size()));
  std::array<Integer, M::rank()> lengths{};
  std::array<Integer, M::rank()> strides{};
  for (std::size_t axis = 0; axis < M::rank(); ++axis) {
    const bool steps = view.shape()[axis] > 1 && view.numel() > 0;
    lengths[axis] = checked_cast<Integer>(view.shape()[axis]);
    check(M::static_extent(axis) == std::dynamic_extent || std::cmp_equal(M::static_extent(axis), lengths[axis]),
          "to_mdspan: the shape {} differs from the static extent {}", view.shape(), M::static_extent(axis));
    check(!steps || view.strides()[axis] > 0, "to_mdspan: the strides {} are not all positive", view.strides());
    strides[axis] = steps ? checked_cast<Integer>(view.strides()[axis]) : 1;
  }

  const typename M::extents_type extents{lengths};
  const auto mapping = [&] {
    if constexpr (std::constructible_from<Mapping, decltype(extents), decltype(strides)>)
      return Mapping{extents, strides};
    else
      return Mapping{extents};
  }();
  if constexpr (M::rank() > 0)
    for (std::size_t axis = 0; axis < M::rank(); ++axis)
      check(lengths[axis] == 1 || view.numel() == 0 || mapping.stride(axis) == strides[axis],
            "to_mdspan: the mdspan's layout cannot have the strides {}; use layout_stride", view.strides());
  return M{view.data(), mapping};
}

} // namespace weft
