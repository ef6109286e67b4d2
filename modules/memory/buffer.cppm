export module weft.memory:buffer;
import weft.prelude.standard;
import weft.runtime;
import :concepts;
import :defaults;
import :resource_ref;

namespace weft {

/// The streams whose work must end before an owner's memory is reused.
class StreamUses {
public:
  StreamUses() = default;

  /// For memory that was just allocated on `home`. If it was allocated in that stream's order,
  /// an earlier owner's work may still be touching it.
  StreamUses(const StreamRef& home, bool in_stream_order);

  void add(const StreamRef& stream);

  /// Returns the stream to free on, after making it wait for the others. Null if there is no stream.
  const StreamRef* join() noexcept;

private:
  std::optional<detail::StreamPoint> home_; ///< Where earlier owners' work ends.
  std::vector<StreamRef> others_;
};

} // namespace weft

export namespace weft {

/// Owns `size` undefined elements from a resource, aligned to 256 bytes. It frees them on the stream that
/// was current when it was made, after the work of every stream declared with `used_on`.
template <class T, MemorySpace InSpace = DeviceSpace>
  requires std::is_trivially_copyable_v<T>
class Buffer : public detail::SpanOwner<Buffer<T, InSpace>, T, InSpace> {
public:
  explicit Buffer(std::size_t size = 0, ResourceRef<InSpace> resource = default_resource<InSpace>(),
                  std::source_location where = std::source_location::current())
      : resource_{resource}, size_{size} {
    const std::size_t bytes = detail::bytes_of<T>(size);
    if (size == 0)
      return;
    if constexpr (std::same_as<InSpace, HostSpace>) {
      data_ = static_cast<T*>(resource.allocate(bytes, alignment, where));
    } else {
      // The host is not ordered with any stream, so what it may touch must be free of pending work now.
      constexpr bool in_stream_order = !AccessibleFrom<InSpace, Cpu>;
      const StreamRef stream = current_stream();
      detail::check_not_capturing(stream, "allocate"); // a graph would go on using the block after it is freed
      constexpr bool has_doubles = std::same_as<T, double> || std::same_as<T, std::complex<double>>;
      data_ = static_cast<T*>(
          detail::allocate_from(resource, {bytes, alignment, in_stream_order ? &stream : nullptr, where, has_doubles}));
      uses_ = {stream, in_stream_order};
      if constexpr (Gpu::is_emulated)
        if (auto* const emulator = detail::kernel_emulator())
          emulator->note_label(data_, bytes, {.where = where, .element_bytes = sizeof(T)});
    }
  }

  Buffer(Buffer&& other) noexcept
      : resource_{other.resource_}, data_{std::exchange(other.data_, nullptr)}, size_{std::exchange(other.size_, 0)},
        uses_{std::exchange(other.uses_, {})} {}

  Buffer& operator=(Buffer&& other) noexcept {
    Buffer taken{std::move(other)};
    std::swap(resource_, taken.resource_);
    std::swap(data_, taken.data_);
    std::swap(size_, taken.size_);
    std::swap(uses_, taken.uses_);
    return *this;
  }

  ~Buffer() {
    if (data_ != nullptr)
      detail::deallocate_to(resource_, static_cast<void*>(data_), {size_ * sizeof(T), alignment, uses_.join()});
  }

  [[nodiscard]] T* data() noexcept { return data_; }
  [[nodiscard]] const T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Declares that work on `stream` will touch the memory. Call it before that work is queued. Thread-safe.
  void used_on(const StreamRef& stream) const { uses_.add(stream); }

private:
  static constexpr std::size_t alignment = std::max<std::size_t>(256, alignof(T));

  ResourceRef<InSpace> resource_;
  T* data_ = nullptr;
  std::size_t size_;
  mutable StreamUses uses_;
};

} // namespace weft
