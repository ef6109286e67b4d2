// What both kinds of guards write where a kernel must not.
export module weft.guards:poison;
import weft.prelude.standard;
import weft.numeric;

namespace weft {

template <class T>
using ElementBytes = std::array<std::uint8_t, sizeof(T)>;

/// Such a type is poisoned in the bits that no value sets.
template <class T>
inline constexpr bool has_spare_bits = false;
template <detail::NamedNumber T>
inline constexpr bool has_spare_bits<T> = detail::value_bits<detail::ValueOf<T>> < 8;

/// Returns a number from 1 to 31, each in turn.
std::uint8_t next_poison_tag();

/// Floats are poisoned with NaN. Where the type has several, it is a signalling one, which any arithmetic changes, and
/// each tensor and its fresh elements get their own, so that a stray copy between two red zones shows.
template <class T>
constexpr ElementBytes<T> poison_of(std::uint8_t tag, bool fresh) {
  const int payload = tag << 1 | (fresh && sizeof(T) > 1 ? 1 : 0);
  ElementBytes<T> poison{};
  if constexpr (has_spare_bits<T>) {
    poison[0] = 0x40 + payload / 2 + (fresh ? 0x20 : 0);
  } else if constexpr (!FloatNumber<T> && !ComplexNumber<T>) {
    for (std::uint8_t& byte : poison)
      byte = 0xa5;
    poison[0] ^= payload;
  } else if constexpr (sizeof(T) == 1) {
    poison = std::bit_cast<ElementBytes<T>>(convert<T>(std::numeric_limits<float>::quiet_NaN()));
  } else {
    using Real = detail::RealOf<T>;
    const std::uint64_t bits = ~std::uint64_t{0} << (std::numeric_limits<Real>::digits - 1) | payload;
    for (std::size_t byte = 0; byte < sizeof(T); ++byte)
      poison[byte] = bits >> byte % sizeof(Real) * 8;
  }
  return poison;
}

/// The bytes of a red zone around a block, which differ from tag to tag. Unless they are for `double`, they are a
/// signalling NaN as `float` or `BFloat16`, and NaN as `Half`. No bytes are a signalling NaN for all of these.
std::vector<std::uint8_t> zone_pattern(std::uint8_t tag, bool is_for_doubles, std::size_t bytes);

} // namespace weft
