export module weft.layout:position_iterator;
import weft.prelude.standard;
import weft.core;

export namespace weft::detail {

/// A random-access iterator whose element is `source(position)`.
/// It holds a copy of the source, so it outlives its range and can be sent to a kernel.
template <std::invocable<Index> Source>
class PositionIterator {
public:
  using reference = std::invoke_result_t<const Source&, Index>;
  using value_type = std::remove_cvref_t<reference>;
  using difference_type = Index;
  using iterator_category = std::random_access_iterator_tag;

  constexpr PositionIterator() = default;
  constexpr PositionIterator(const Source& source, Index position) : source_{source}, position_{position} {}

  constexpr reference operator*() const { return source_(position_); }
  constexpr reference operator[](Index distance) const { return source_(position_ + distance); }
  constexpr auto* operator->() const
    requires std::is_reference_v<reference>
  {
    return std::addressof(**this);
  }

  constexpr PositionIterator& operator+=(Index distance) {
    position_ += distance;
    return *this;
  }
  constexpr PositionIterator& operator-=(Index distance) { return *this += -distance; }
  constexpr PositionIterator& operator++() { return *this += 1; }
  constexpr PositionIterator& operator--() { return *this -= 1; }
  constexpr PositionIterator operator++(int) { return {source_, position_++}; }
  constexpr PositionIterator operator--(int) { return {source_, position_--}; }

  friend constexpr PositionIterator operator+(PositionIterator it, Index distance) { return it += distance; }
  friend constexpr PositionIterator operator+(Index distance, PositionIterator it) { return it += distance; }
  friend constexpr PositionIterator operator-(PositionIterator it, Index distance) { return it -= distance; }
  friend constexpr Index operator-(const PositionIterator& a, const PositionIterator& b) {
    return a.position_ - b.position_;
  }
  friend constexpr bool operator==(const PositionIterator& a, const PositionIterator& b) { return a - b == 0; }
  friend constexpr auto operator<=>(const PositionIterator& a, const PositionIterator& b) { return a - b <=> 0; }

private:
  Source source_{};
  Index position_ = 0;
};

/// The base of a view whose elements are `self(0)` to `self(self.size() - 1)`.
template <class Self>
class PositionRange {
public:
  using PositionRangeOf = Self;

  [[nodiscard]] constexpr auto begin() const { return PositionIterator<Self>{self(), 0}; }
  [[nodiscard]] constexpr auto end() const { return PositionIterator<Self>{self(), self().size()}; }
  [[nodiscard]] constexpr bool empty() const { return self().size() == 0; }
  constexpr decltype(auto) operator[](Index position) const { return self()(position); }

private:
  friend Self;
  constexpr PositionRange() = default;
  [[nodiscard]] constexpr const Self& self() const { return static_cast<const Self&>(*this); }
};

template <class T>
concept IsPositionRange = std::same_as<T, typename T::PositionRangeOf>;

} // namespace weft::detail

template <weft::detail::IsPositionRange T>
inline constexpr bool std::ranges::enable_view<T> = true;
template <weft::detail::IsPositionRange T>
inline constexpr bool std::ranges::enable_borrowed_range<T> = true;
template <weft::detail::IsPositionRange T>
inline constexpr bool ranges::enable_view<T> = true;
template <weft::detail::IsPositionRange T>
inline constexpr bool ranges::enable_borrowed_range<T> = true;
