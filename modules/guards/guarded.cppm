export module weft.guards:guarded;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :guarded_memory;

export namespace weft {

/// A tensor between red zones, with its padding and its fresh elements poisoned. Floats are poisoned with NaN, so a
/// stray read that reaches a result shows there. It is an output until `seal` makes it an input.
/// A comparison of it, or of any view of it, also fails on a stray write.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class GuardedTensor : public detail::TensorOwner<GuardedTensor<T, Rank, InSpace>, T, Rank, InSpace> {
public:
  using Space = InSpace;

  /// Unlike a `Tensor`, it keeps the layout's offset, so that it can be misaligned.
  GuardedTensor(std::string name, const Layout<Rank>& layout, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : layout_{layout.shape(), layout.strides()},
        memory_{detail::GuardedMemory::make(executor(), std::move(name), model_of(layout_),
                                            std::max<Index>(layout.lowest_offset(), 0), next_poisons<T>(), options,
                                            where)} {}

  GuardedTensor(std::string name, const Extent<Rank>& shape, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : GuardedTensor{std::move(name), Layout<Rank>{shape}, options, where} {}

  GuardedTensor(GuardedTensor&&) = default;
  GuardedTensor& operator=(GuardedTensor&&) = default;

  [[nodiscard]] T* data() { return memory_->elements().template data<T>(); }
  [[nodiscard]] const T* data() const { return memory_->elements().template data<T>(); }
  [[nodiscard]] const Layout<Rank>& layout() const { return layout_; }

  /// See `Buffer::used_on`.
  void used_on(const StreamRef& stream) const { memory_->used_on(stream); }

  /// Makes it an output with everything poisoned, as when it was new. It waits, so any stream may use it next.
  void rearm() { memory_->rearm(executor()); }

  /// Makes it an input: from now on, its elements must keep the bits that they have.
  void seal() { memory_->seal(executor()); }

  /// Runs on the current stream, and waits. For an integer type of one or two bytes any poison is also a likely result,
  /// so its elements count as never written only if all of them are.
  GuardResult check_guards() const { return memory_->check(executor()); }

private:
  static detail::DynamicView model_of(const Layout<Rank>& layout) {
    return detail::dynamic_view(TensorView<T, 1, Space>{})
        .as_strided({layout.shape().begin(), layout.shape().end()}, {layout.strides().begin(), layout.strides().end()});
  }

  static auto executor() { return detail::default_executor<Space>(); }

  Layout<Rank> layout_;
  std::shared_ptr<detail::GuardedMemory> memory_;
};

} // namespace weft
