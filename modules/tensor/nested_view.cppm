export module weft.tensor:nested_view;
import weft.prelude.standard;
import weft.layout;
import weft.numeric;
import weft.runtime;
import :view;

export namespace weft {

/// Borrowed elements under a nested, and perhaps swizzled, layout. Each mode is one axis.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class NestedView {
public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  using Space = InSpace;
  static constexpr std::size_t rank = Rank;

  /// Throws unless the layout has `Rank` modes and stays inside `storage`.
  constexpr NestedView(const TensorView<T, 1, Space>& storage, const SwizzledLayout<NestedLayout>& layout)
      : storage_{storage}, layout_{layout}, shape_{layout.layout.template shape<Rank>()} {
    check(is_packed(storage), "NestedView: the storage {} has gaps", storage.layout());
    const Index reach = round_up(layout.layout.element_space_size(), layout.swizzle.block_size());
    check(layout.layout.lowest_offset() >= 0 && reach <= storage.numel(),
          "NestedView: the layout {} reaches outside its {} elements", layout.layout, storage.numel());
  }

  [[nodiscard]] constexpr const TensorView<T, 1, Space>& storage() const { return storage_; }
  [[nodiscard]] constexpr const SwizzledLayout<NestedLayout>& layout() const { return layout_; }
  [[nodiscard]] constexpr const Extent<Rank>& shape() const { return shape_; }

  /// The index is not checked.
  [[nodiscard]] constexpr T& operator[](const Extent<Rank>& index) const { return storage_[Extent{layout_(index)}]; }

private:
  TensorView<T, 1, Space> storage_;
  SwizzledLayout<NestedLayout> layout_;
  Extent<Rank> shape_;
};

/// Views the memory of a packed tensor through a layout of `Rank` modes.
template <std::size_t Rank, detail::Viewable X>
[[nodiscard]] constexpr auto nested_view(X&& storage, const NestedLayout& layout, const Swizzle& swizzle = {}) {
  using View = detail::ViewOf<X>;
  const View view = storage.view();
  check(is_packed(view), "nested_view: the storage {} is not packed", view.layout());
  return NestedView<typename View::element_type, Rank, typename View::Space>{
      view.as_strided(Extent{view.numel()}, Strides{1}), {layout, swizzle}};
}

} // namespace weft
