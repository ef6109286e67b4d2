// The view under the typed API. What takes one is compiled once, in the library, for every rank and element type.
export module weft.tensor:dynamic_view;
import weft.prelude.standard;
import weft.layout;
import weft.numeric;
import weft.runtime;
import :view;

export namespace weft::detail {

/// A `TensorView` whose rank, element type and space are values. It borrows the elements, and owns its layout.
struct DynamicView {
  Index address = 0; ///< Of index zero.
  Index element_bytes = 1;
  std::optional<DataType> type; ///< None for an element of the user's own, which can only be moved or matched as bytes.
  SpaceKind space = SpaceKind::host;
  std::vector<Index> shape;
  std::vector<Index> strides; ///< In elements.

  template <class T = void>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(address);
  }
  [[nodiscard]] std::size_t rank() const;
  [[nodiscard]] Index numel() const;

  /// Returns any other view whose index zero lies `distance` elements from this one's. Its bounds are not checked.
  [[nodiscard]] DynamicView as_strided(std::vector<Index> new_shape, std::vector<Index> new_strides,
                                       Index distance = 0) const;

  /// Returns one element as a view of rank 0.
  [[nodiscard]] DynamicView element(std::span<const Index> index) const;

  /// Returns the view with each axis of stride 0 cut to one step.
  [[nodiscard]] DynamicView without_repeats() const;
};

/// What `dynamic_view` calls, so that a user's source compiles none of it.
[[nodiscard]] DynamicView make_dynamic_view(const Footprint& footprint, std::optional<DataType> type, SpaceKind space);

template <class T, std::size_t Rank, class Space>
[[nodiscard]] DynamicView dynamic_view(const TensorView<T, Rank, Space>& view) {
  if constexpr (NamedNumber<T>)
    return make_dynamic_view(footprint_of(view), data_type_of<T>, kind_of<Space>);
  else
    return make_dynamic_view(footprint_of(view), std::nullopt, kind_of<Space>);
}

/// The element space of a view: so many elements, the first of them `lowest` from index zero.
struct OffsetRange {
  Index lowest = 0;
  Index count = 0;
};
[[nodiscard]] OffsetRange offset_range(const DynamicView& view);

/// A `Shard` of any rank.
struct DynamicShard {
  std::span<const Index> whole;
  std::span<const Index> origin;
};

/// It refers to the shard.
template <std::size_t Rank>
[[nodiscard]] DynamicShard dynamic_shard(const Shard<Rank>& shard) {
  return {{shard.whole.data(), Rank}, {shard.origin.data(), Rank}};
}

/// Returns a view whose "address" at each index is its flat position in the whole. Throws unless the shard lies within.
[[nodiscard]] DynamicView positions_in_whole(const char* operation, std::span<const Index> shape,
                                             const DynamicShard& shard);

/// `numel` for a shape of any rank, whose lengths are not negative.
[[nodiscard]] Index element_count(std::span<const Index> shape);

/// The strides of `PackedRightLayout` for a shape of any rank.
[[nodiscard]] std::vector<Index> packed_strides(std::span<const Index> shape);

/// Returns a packed view without memory, as the model of a `DynamicTensor`. Throws for a negative length.
[[nodiscard]] DynamicView packed_model(std::span<const Index> shape, DataType type);

/// Returns whether a shape repeats to `target`, whose last axes are its own.
[[nodiscard]] bool broadcasts_to(std::span<const Index> shape, std::span<const Index> target);

/// Returns the strides under which it then repeats to a shape of that rank.
[[nodiscard]] std::vector<Index> broadcast_strides(std::span<const Index> shape, std::span<const Index> strides,
                                                   std::size_t rank);

/// For lengths or an index whose rank is known to be `Rank`.
template <std::size_t Rank>
[[nodiscard]] Extent<Rank> extent_of(std::span<const Index> values) {
  Extent<Rank> extent;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    extent[axis] = values[axis];
  return extent;
}

template <std::size_t Rank>
[[nodiscard]] Layout<Rank> layout_of(const DynamicView& view) {
  Strides<Rank> strides;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    strides[axis] = view.strides[axis];
  return {extent_of<Rank>(view.shape), strides};
}

/// A packed tensor whose rank, element type and space are values. It takes and frees its memory as a `Buffer` does.
class DynamicTensor {
public:
  /// With the shape and the element type of `model`.
  DynamicTensor(const DynamicView& model, SpaceKind space,
                std::source_location where = std::source_location::current());

  /// A row of bytes.
  DynamicTensor(std::size_t bytes, SpaceKind space);

  [[nodiscard]] const DynamicView& view() const { return view_; }

  /// Gives it another shape of as many elements.
  void reshape(std::span<const Index> shape);

  /// See `Buffer::used_on`.
  void used_on(const StreamRef& stream) const;

private:
  DynamicView view_;
  std::shared_ptr<void> buffer_; ///< Of bytes, in the space of the view.
};

} // namespace weft::detail
