// Owners of memory that comes straight from the runtime. For pooled memory, see Buffer in weft.memory.
export module weft.runtime:array;
import weft.prelude.standard;
import weft.core;
import :raw_memory;
import :spaces;
import :span;
import :stream_point;

export namespace weft {

/// Owns `size` elements. In `DeviceSpace` they start undefined; elsewhere they are constructed and destroyed.
template <class T, AccessibleFrom<Gpu> Space = DeviceSpace>
  requires AccessibleFrom<Space, Cpu> || std::is_trivially_copyable_v<T>
class Array : public detail::SpanOwner<Array<T, Space>, T, Space> {
public:
  Array() = default;

  explicit Array(std::size_t size) : Array{allocate(size)} {
    if constexpr (AccessibleFrom<Space, Cpu>)
      std::uninitialized_value_construct_n(data_, size);
    size_ = size;
  }

  Array(std::size_t size, const T& value)
    requires AccessibleFrom<Space, Cpu>
      : Array{allocate(size)} {
    std::uninitialized_fill_n(data_, size, value);
    size_ = size;
  }

  Array(Array&& other) noexcept : data_{std::exchange(other.data_, nullptr)}, size_{std::exchange(other.size_, 0)} {}

  Array& operator=(Array&& other) noexcept {
    Array taken{std::move(other)};
    std::swap(data_, taken.data_);
    std::swap(size_, taken.size_);
    return *this;
  }

  ~Array() {
    if constexpr (AccessibleFrom<Space, Cpu>)
      std::destroy_n(data_, size_);
    detail::deallocate_raw(data_);
  }

  [[nodiscard]] T* data() noexcept { return data_; }
  [[nodiscard]] const T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

private:
  struct Storage {
    void* pointer;
  };

  // Delegating here first makes the destructor free the memory if an element's constructor throws.
  explicit Array(Storage storage) noexcept : data_{static_cast<T*>(storage.pointer)} {}

  static Storage allocate(std::size_t size) {
    return {detail::allocate_raw(detail::kind_of<Space>, detail::bytes_of<T>(size), alignof(T))};
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Pins memory that stays the user's, until this object is destroyed and its copies have finished.
template <class T>
class RegisteredMemory : public detail::SpanOwner<RegisteredMemory<T>, T, PinnedSpace> {
public:
  /// Throws if any byte is pinned already.
  template <ContiguousMemory Range>
    requires std::same_as<detail::space_of<Range>, HostSpace> && std::ranges::borrowed_range<Range>
  explicit RegisteredMemory(Range&& memory)
      : data_{std::data(memory)}, size_{std::size(memory)},
        on_device_{static_cast<T*>(detail::register_raw(data_, size_ * sizeof(T), std::is_const_v<T>))} {}

  RegisteredMemory(RegisteredMemory&& other) noexcept
      : data_{other.data_}, size_{std::exchange(other.size_, 0)}, on_device_{other.on_device_} {}

  RegisteredMemory& operator=(RegisteredMemory&& other) noexcept {
    RegisteredMemory taken{std::move(other)};
    std::swap(data_, taken.data_);
    std::swap(size_, taken.size_);
    std::swap(on_device_, taken.on_device_);
    return *this;
  }

  ~RegisteredMemory() {
    if (size_ > 0)
      detail::unregister_raw(data_);
  }

  [[nodiscard]] T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Returns the address that a kernel must use, which may differ from `data()`.
  [[nodiscard]] T* device_data() const noexcept { return on_device_; }

private:
  T* data_;
  std::size_t size_;
  T* on_device_;
};

template <ContiguousMemory Range>
RegisteredMemory(Range&&) -> RegisteredMemory<detail::element_of<Range>>;

} // namespace weft
