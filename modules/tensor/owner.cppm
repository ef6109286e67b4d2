export module weft.tensor:owner;
import weft.prelude.standard;
import weft.layout;
import weft.memory;
import weft.numeric;
import :owner_base;
import :view;

export namespace weft {

/// An element type and a layout: a tensor without its memory.
template <Element T, std::size_t Rank>
struct TensorDescriptor {
  Layout<Rank> layout;

  friend constexpr bool operator==(const TensorDescriptor&, const TensorDescriptor&) = default;
};

/// Takes what `Layout` takes: a shape alone, or with strides or a layout maker.
template <Element T, std::size_t Rank, class... StridesOrMaker>
  requires std::constructible_from<Layout<Rank>, const Extent<Rank>&, const StridesOrMaker&...>
[[nodiscard]] constexpr TensorDescriptor<T, Rank> make_descriptor(const Extent<Rank>& shape,
                                                                  const StridesOrMaker&... strides) {
  return {Layout<Rank>{shape, strides...}};
}

/// Owns the element space of a layout, as a `Buffer`. Its elements start undefined.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class Tensor : public detail::TensorOwner<Tensor<T, Rank, InSpace>, T, Rank, InSpace> {
  using Where = std::source_location;

public:
  using Space = InSpace;

  /// The layout's offset is dropped: the buffer starts at its lowest element.
  explicit Tensor(const Layout<Rank>& layout, ResourceRef<Space> resource = default_resource<Space>(),
                  Where where = Where::current())
      : layout_{layout.shape(), layout.strides()},
        buffer_{static_cast<std::size_t>(layout.element_space_size()), resource, where} {
    if constexpr (Gpu::is_emulated)
      if (auto* const emulator = detail::kernel_emulator(detail::kind_of<Space>))
        emulator->note_label(buffer_.data(), buffer_.size() * sizeof(T),
                             {.element_bytes = sizeof(T),
                              .shape = {layout_.shape().data(), Rank},
                              .strides = {layout_.strides().data(), Rank}});
  }

  explicit Tensor(const Extent<Rank>& shape, ResourceRef<Space> resource = default_resource<Space>(),
                  Where where = Where::current())
      : Tensor{Layout<Rank>{shape}, resource, where} {}

  explicit Tensor(const TensorDescriptor<T, Rank>& descriptor, ResourceRef<Space> resource = default_resource<Space>(),
                  Where where = Where::current())
      : Tensor{descriptor.layout, resource, where} {}

  /// Leaves `other` with all lengths zero.
  Tensor(Tensor&& other) noexcept : layout_{std::exchange(other.layout_, {})}, buffer_{std::move(other.buffer_)} {}

  Tensor& operator=(Tensor&& other) noexcept {
    layout_ = std::exchange(other.layout_, {});
    buffer_ = std::move(other.buffer_);
    return *this;
  }

  /// Returns the address of index zero.
  [[nodiscard]] T* data() { return buffer_.data() - layout_.lowest_offset(); }
  [[nodiscard]] const T* data() const { return buffer_.data() - layout_.lowest_offset(); }
  [[nodiscard]] const Layout<Rank>& layout() const { return layout_; }
  [[nodiscard]] TensorDescriptor<T, Rank> descriptor() const { return {layout_}; }

  /// Returns the whole element space, padding too, from its lowest address, which is aligned to 256 bytes.
  [[nodiscard]] Span<T, Space> buffer() { return buffer_.span(); }
  [[nodiscard]] Span<const T, Space> buffer() const { return buffer_.span(); }

  /// See `Buffer::used_on`. An algorithm that is given this tensor calls it.
  void used_on(const StreamRef& stream) const { buffer_.used_on(stream); }

private:
  Layout<Rank> layout_;
  Buffer<T, Space> buffer_;
};

template <class T, std::size_t Rank>
Tensor(const TensorDescriptor<T, Rank>&) -> Tensor<T, Rank>;

template <class T, std::size_t Rank, MemoryResource Resource>
Tensor(const TensorDescriptor<T, Rank>&, Resource&&) -> Tensor<T, Rank, typename std::remove_cvref_t<Resource>::Space>;

} // namespace weft
