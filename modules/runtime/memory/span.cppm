export module weft.runtime:span;
import weft.prelude.standard;
import weft.core;
import :spaces;

namespace weft {

template <class Range>
struct RangeSpace : std::type_identity<HostSpace> {};
template <class Range>
  requires MemorySpace<typename Range::Space>
struct RangeSpace<Range> : std::type_identity<typename Range::Space> {};
template <class Range>
  requires MemorySpace<typename Range::allocator_type::Space>
struct RangeSpace<Range> : std::type_identity<typename Range::allocator_type::Space> {};

/// Elements that lie one after another: a span, a buffer, a C array or a contiguous container.
template <class Range>
concept ContiguousMemory = requires(Range& range) {
  requires std::is_pointer_v<decltype(std::data(range))>;
  std::size(range);
};

} // namespace weft

export namespace weft {

namespace detail {

template <ContiguousMemory Range>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

/// The range's own `Space`, or its allocator's, or else `HostSpace`.
template <ContiguousMemory Range>
using space_of = RangeSpace<std::remove_cvref_t<Range>>::type;

} // namespace detail

/// Borrowed elements in a space. In `DeviceSpace` it has no element access: a kernel takes `data()`.
template <class T, MemorySpace InSpace = DeviceSpace>
class Span {
public:
  using Space = InSpace;
  using element_type = T;

  constexpr Span() = default;

  /// The caller vouches for the space. Offsets count from `data`.
  constexpr explicit Span(T* data, std::size_t size) noexcept : data_{data}, size_{size} {}

  template <class Mutable>
    requires std::same_as<const Mutable, T>
  constexpr Span(const Span<Mutable, Space>& other) noexcept : Span{other.data(), other.size(), other.offset()} {}

  [[nodiscard]] constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] constexpr std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  [[nodiscard]] constexpr bool empty() const noexcept { return size_ == 0; }

  /// Returns the number of elements between the start of the allocation and `data()`.
  [[nodiscard]] constexpr std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] constexpr std::size_t byte_offset() const noexcept { return offset_ * sizeof(T); }

  /// Throws if the part does not lie within this span.
  [[nodiscard]] constexpr Span subspan(std::size_t begin, std::size_t count) const {
    check(begin <= size_ && count <= size_ - begin, "subspan: {} elements from position {} do not lie within {}", count,
          begin, size_);
    return Span{data_ + begin, count, offset_ + begin};
  }
  [[nodiscard]] constexpr Span subspan(std::size_t begin) const {
    return subspan(begin, begin <= size_ ? size_ - begin : 0);
  }
  [[nodiscard]] constexpr Span first(std::size_t count) const { return subspan(0, count); }
  [[nodiscard]] constexpr Span last(std::size_t count) const {
    return subspan(count <= size_ ? size_ - count : 0, count);
  }

  [[nodiscard]] constexpr T& operator[](std::size_t position) const
    requires AccessibleFrom<Space, Cpu>
  {
    return data_[position];
  }
  [[nodiscard]] constexpr T* begin() const noexcept
    requires AccessibleFrom<Space, Cpu>
  {
    return data_;
  }
  [[nodiscard]] constexpr T* end() const noexcept
    requires AccessibleFrom<Space, Cpu>
  {
    return data_ + size_;
  }

private:
  constexpr Span(T* data, std::size_t size, std::size_t offset) noexcept : data_{data}, size_{size}, offset_{offset} {}

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t offset_ = 0;
};

namespace detail {

/// Gives an owner with `data()` and `size()` the rest of a container's interface.
template <class Owner, class T, MemorySpace InSpace>
class SpanOwner {
  static constexpr bool on_host = AccessibleFrom<InSpace, Cpu>;

public:
  using Space = InSpace;
  using value_type = std::remove_const_t<T>;

  [[nodiscard]] Span<T, Space> span() noexcept { return Span<T, Space>{owner().data(), owner().size()}; }
  [[nodiscard]] Span<const T, Space> span() const noexcept {
    return Span<const T, Space>{owner().data(), owner().size()};
  }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return span().size_bytes(); }
  [[nodiscard]] bool empty() const noexcept { return span().empty(); }

  // clang-format off
  T& operator[](std::size_t position) requires on_host { return span()[position]; }
  const T& operator[](std::size_t position) const requires on_host { return span()[position]; }
  [[nodiscard]] T* begin() noexcept requires on_host { return span().begin(); }
  [[nodiscard]] T* end() noexcept requires on_host { return span().end(); }
  [[nodiscard]] const T* begin() const noexcept requires on_host { return span().begin(); }
  [[nodiscard]] const T* end() const noexcept requires on_host { return span().end(); }
  // clang-format on

private:
  friend Owner;
  SpanOwner() = default;
  Owner& owner() noexcept { return static_cast<Owner&>(*this); }
  [[nodiscard]] const Owner& owner() const noexcept { return static_cast<const Owner&>(*this); }
};

} // namespace detail
} // namespace weft

template <class T, class Space>
inline constexpr bool std::ranges::enable_borrowed_range<weft::Span<T, Space>> = true;
