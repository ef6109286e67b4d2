export module weft.tensor:owner_base;
import weft.prelude.standard;
import weft.layout;
import weft.numeric;
import weft.runtime;
import :view;

export namespace weft::detail {

/// Gives an owner with `data()` and `layout()` the rest of a tensor's interface. Views of a temporary are deleted,
/// because they would dangle.
template <class Owner, Element T, std::size_t Rank, MemorySpace InSpace>
class TensorOwner {
public:
  using value_type = std::remove_const_t<T>;
  using Space = InSpace;
  static constexpr std::size_t rank = Rank;

  [[nodiscard]] const Extent<Rank>& shape() const { return owner().layout().shape(); }
  [[nodiscard]] const Strides<Rank>& strides() const { return owner().layout().strides(); }
  [[nodiscard]] Index numel() const { return owner().layout().numel(); }

  [[nodiscard]] TensorView<T, Rank, Space> view() & { return {owner().data(), owner().layout()}; }
  [[nodiscard]] TensorView<const T, Rank, Space> view() const& { return {owner().data(), owner().layout()}; }
  void view() const&& = delete;

  /// The index is not checked.
  [[nodiscard]] T& operator[](const Extent<Rank>& index)
    requires AccessibleFrom<Space, Cpu>
  {
    return owner().data()[owner().layout()(index)];
  }
  [[nodiscard]] const T& operator[](const Extent<Rank>& index) const
    requires AccessibleFrom<Space, Cpu>
  {
    return owner().data()[owner().layout()(index)];
  }

  /// See `TensorView::as_strided`.
  template <std::size_t NewRank>
  [[nodiscard]] auto as_strided(const Extent<NewRank>& shape, const Strides<NewRank>& strides, Index distance = 0) & {
    return view().as_strided(shape, strides, distance);
  }
  template <std::size_t NewRank>
  [[nodiscard]] auto as_strided(const Extent<NewRank>& shape, const Strides<NewRank>& strides,
                                Index distance = 0) const& {
    return view().as_strided(shape, strides, distance);
  }
  template <std::size_t NewRank>
  void as_strided(const Extent<NewRank>&, const Strides<NewRank>&, Index = 0) const&& = delete;

private:
  friend Owner;
  TensorOwner() = default;

  [[nodiscard]] Owner& owner() { return static_cast<Owner&>(*this); }
  [[nodiscard]] const Owner& owner() const { return static_cast<const Owner&>(*this); }
};

} // namespace weft::detail
