export module weft.testing:guarded;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :guarded_memory;
import :poison;

export namespace weft {

/// Settings of a `GuardedTensor`.
struct GuardOptions {
  /// Of each red zone, which is also at least a row long, and keeps an alignment of 256.
  std::size_t zone_bytes = 1 << 16;
};

/// A tensor between red zones, with its padding and its fresh elements poisoned. Floats are poisoned with NaN, so a
/// stray read that reaches a result shows there. It is an output until `seal` makes it an input.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class GuardedTensor : public detail::TensorOwner<GuardedTensor<T, Rank, InSpace>, T, Rank, InSpace> {
public:
  using Space = InSpace;

  /// Unlike a `Tensor`, it keeps the layout's offset, so that it can be misaligned.
  GuardedTensor(std::string name, const Layout<Rank>& layout, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : layout_{layout.shape(), layout.strides()},
        zone_{
            zone_length({layout.shape().data(), Rank}, {layout.strides().data(), Rank}, sizeof(T), options.zone_bytes)},
        begin_{zone_ + std::max<Index>(layout.lowest_offset(), 0)},
        storage_{Extent{checked_add(checked_add(begin_, layout.element_space_size()), zone_)},
                 default_resource<Space>(), where},
        memory_{std::move(name),
                detail::dynamic_view(storage_.view()),
                detail::dynamic_view(TensorView<T, Rank, Space>{data(), layout_}),
                begin_,
                layout_.element_space_size(),
                next_poisons<T>()} {
    rearm();
  }

  GuardedTensor(std::string name, const Extent<Rank>& shape, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : GuardedTensor{std::move(name), Layout<Rank>{shape}, options, where} {}

  [[nodiscard]] T* data() { return storage_.data() + origin(); }
  [[nodiscard]] const T* data() const { return storage_.data() + origin(); }
  [[nodiscard]] const Layout<Rank>& layout() const { return layout_; }

  /// See `Buffer::used_on`.
  void used_on(const StreamRef& stream) const { storage_.used_on(stream); }

  /// Makes it an output with everything poisoned, as when it was new. It waits, so any stream may use it next.
  void rearm() { memory_.rearm(detail::stream_of(detail::default_executor<Space>())); }

  /// Makes it an input: from now on, its elements must keep the bits that they have.
  void seal() { memory_.seal(detail::stream_of(detail::default_executor<Space>())); }

  /// Runs on the current stream, and waits. Elements of an integer type of one or two bytes
  /// are not reported as never written, because any poison is also a likely result.
  GuardResult check_guards() const {
    const auto executor = detail::default_executor<Space>();
    detail::declare(executor, storage_);
    return memory_.check(detail::stream_of(executor));
  }

private:
  [[nodiscard]] Index origin() const { return begin_ - layout_.lowest_offset(); }

  Layout<Rank> layout_;
  Index zone_;
  Index begin_; ///< Of the element space in the storage.
  Tensor<T, 1, Space> storage_;
  GuardedMemory memory_;
};

} // namespace weft
