export module weft.core:inline_vector;
import weft.prelude.standard;
import :check;

export namespace weft::detail {

/// A vector of bounded size that needs no heap, for plans and for constant evaluation.
template <class T, std::size_t Capacity>
class InlineVector {
public:
  constexpr void push_back(const T& value) {
    check(size_ < Capacity, "weft supports at most {} axes here", Capacity);
    items_[size_++] = value;
  }
  constexpr void pop_back() { --size_; }

  [[nodiscard]] constexpr std::size_t size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] constexpr T& operator[](std::size_t position) { return items_[position]; }
  [[nodiscard]] constexpr const T& operator[](std::size_t position) const { return items_[position]; }
  [[nodiscard]] constexpr T& back() { return items_[size_ - 1]; }
  [[nodiscard]] constexpr const T& back() const { return items_[size_ - 1]; }
  [[nodiscard]] constexpr T* begin() { return items_; }
  [[nodiscard]] constexpr T* end() { return items_ + size_; }
  [[nodiscard]] constexpr const T* begin() const { return items_; }
  [[nodiscard]] constexpr const T* end() const { return items_ + size_; }
  [[nodiscard]] constexpr const T* data() const { return items_; }

private:
  std::uint32_t size_ = 0;
  T items_[Capacity]{};
};

} // namespace weft::detail
