export module weft.tensor:view;
import weft.prelude.standard;
import weft.layout;
import weft.numeric;
import weft.runtime;

export namespace weft {

/// Borrowed elements with a layout. It is trivially copyable: capture it by value for a kernel.
/// As with `std::span`, a const view can still write; a view of `const T` cannot.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class TensorView {
public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  using Space = InSpace;
  static constexpr std::size_t rank = Rank;

  constexpr TensorView() = default;

  /// Element `index` is `base[layout(index)]`. The layout's offset moves into `data()`.
  constexpr TensorView(T* base, const Layout<Rank>& layout)
      : data_{base}, layout_{layout.offset() == 0 ? layout : Layout<Rank>{layout.shape(), layout.strides()}} {
    if (layout.numel() > 0) {
      check(base != nullptr, "TensorView: a null pointer for the layout {}", layout);
      data_ += layout.offset();
    }
  }

  template <class Mutable>
    requires std::same_as<const Mutable, T>
  constexpr TensorView(const TensorView<Mutable, Rank, Space>& other) : data_{other.data()}, layout_{other.layout()} {}

  /// Returns the address of index zero.
  [[nodiscard]] constexpr T* data() const { return data_; }
  [[nodiscard]] constexpr const Layout<Rank>& layout() const { return layout_; }
  [[nodiscard]] constexpr const Extent<Rank>& shape() const { return layout_.shape(); }
  [[nodiscard]] constexpr const Strides<Rank>& strides() const { return layout_.strides(); }
  [[nodiscard]] constexpr Index numel() const { return layout_.numel(); }
  [[nodiscard]] constexpr TensorView view() const { return *this; }

  /// The index is not checked. On the host, a view in `DeviceSpace` throws; in a kernel, one in `HostSpace` fails.
  [[nodiscard]] constexpr T& operator[](const Extent<Rank>& index) const {
    if constexpr (!AccessibleFrom<Space, Cpu>)
      detail::check_device_access();
    else if constexpr (!AccessibleFrom<Space, Gpu>)
      detail::check_host_access();
    return data_[calculate_offset(index, strides())];
  }

  /// Returns any other view whose index zero lies `distance` elements from this one's. Its bounds are not checked.
  template <std::size_t NewRank>
  [[nodiscard]] constexpr TensorView<T, NewRank, Space>
  as_strided(const Extent<NewRank>& shape, const Strides<NewRank>& strides, Index distance = 0) const {
    return {data_, Layout<NewRank>{shape, strides, distance}};
  }

private:
  T* data_ = nullptr;
  Layout<Rank> layout_;
};

/// Views memory that the `Gpu` can touch, such as a block from `hipMalloc`.
template <Element T, std::size_t Rank>
[[nodiscard]] constexpr TensorView<T, Rank, DeviceSpace> device_view(T* base, const Layout<Rank>& layout) {
  return {base, layout};
}

/// Views ordinary host memory.
template <Element T, std::size_t Rank>
[[nodiscard]] constexpr TensorView<T, Rank, HostSpace> host_view(T* base, const Layout<Rank>& layout) {
  return {base, layout};
}

namespace detail {

template <class T>
inline constexpr bool is_tensor_view = false;
template <class T, std::size_t Rank, class Space>
inline constexpr bool is_tensor_view<TensorView<T, Rank, Space>> = true;

template <class X>
using ViewOf = decltype(std::declval<X&>().view());

} // namespace detail

/// A tensor or a view: anything whose `view()` is a `TensorView`.
template <class X>
concept TensorLike = detail::is_tensor_view<detail::ViewOf<X>>;

namespace detail {
template <TensorLike X>
using ElementOf = ViewOf<X>::value_type;
template <TensorLike X>
using SpaceOf = ViewOf<X>::Space;
template <TensorLike X>
inline constexpr std::size_t tensor_rank = ViewOf<X>::rank;

template <class T, std::size_t Rank, class Space>
[[nodiscard]] constexpr Footprint footprint_of(const TensorView<T, Rank, Space>& view) {
  return {reinterpret_cast<Index>(view.data()), sizeof(T), view.shape().data(), view.strides().data(), Rank};
}
} // namespace detail

/// A tensor or a view whose elements may be written.
template <class X>
concept WritableTensor = TensorLike<X> && !std::is_const_v<typename detail::ViewOf<X>::element_type>;

namespace detail {

/// A tensor or a view of numbers.
template <class X>
concept NumberTensor = TensorLike<const X> && Number<ElementOf<const X>>;

/// A tensor or a view of real numbers.
template <class X>
concept RealTensor = TensorLike<const X> && RealNumber<ElementOf<const X>>;

/// A view, or a tensor that is no temporary, so that a view of it may be kept.
template <class X>
concept Viewable = TensorLike<X> && requires(X&& x) { std::forward<X>(x).view(); };

} // namespace detail

/// Returns whether the two share a byte. Cautious: "no" is certain, and so is "yes" unless the search gives up.
template <TensorLike A, TensorLike B>
[[nodiscard]] constexpr bool overlaps(const A& a, const B& b) {
  return a.view().numel() > 0 && b.view().numel() > 0 &&
         detail::footprints_meet<detail::tensor_rank<A> + detail::tensor_rank<B> + 2>(detail::footprint_of(a.view()),
                                                                                      detail::footprint_of(b.view()));
}

} // namespace weft
