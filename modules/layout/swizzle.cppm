export module weft.layout:swizzle;
import weft.prelude.standard;
import weft.core;

export namespace weft {

/// Permutes offsets by XOR, as CuTe's `Swizzle<bits, base, shift>` does. It is its own inverse.
class Swizzle {
public:
  /// The identity.
  constexpr Swizzle() = default;

  /// XORs the `bits` bits from bit `base + shift` onto those from bit `base`.
  /// A negative shift XORs those from `base` onto those from `base - shift`. The two fields may not overlap.
  constexpr Swizzle(int bits, int base, int shift) : shift_{shift} {
    const Index distance = detail::magnitude(shift);
    check(bits >= 0 && base >= 0 && distance >= bits && distance + base + bits < 63,
          "Swizzle: {} bits from bit {} and a shift of {} make fields that overlap or do not fit", bits, base, shift);
    source_mask_ = ((Index{1} << bits) - 1) << (base + std::max(shift, 0));
  }

  [[nodiscard]] constexpr Index operator()(Index offset) const { return offset ^ moved(offset & source_mask_); }

  /// Returns the size of the aligned blocks of offsets that it maps onto themselves.
  [[nodiscard]] constexpr Index block_size() const {
    return Index{1} << std::bit_width(static_cast<std::uint64_t>(moved(source_mask_)));
  }

private:
  [[nodiscard]] constexpr Index moved(Index field) const { return shift_ >= 0 ? field >> shift_ : field << -shift_; }

  Index source_mask_ = 0;
  int shift_ = 0;
};

/// A layout followed by a swizzle.
template <class Unswizzled>
struct SwizzledLayout {
  Unswizzled layout;
  Swizzle swizzle;

  template <class Position>
    requires std::invocable<const Unswizzled&, const Position&>
  [[nodiscard]] constexpr Index operator()(const Position& position) const {
    return swizzle(layout(position));
  }
};

} // namespace weft
