#include "isa/formats.hpp"

#include <algorithm>

namespace weft::machine {
namespace {

/// Returns the magnitude without its `count` low bits.
std::uint64_t rounded(const Unpacked& value, int count, Rounding rounding) {
  if (count <= 0)
    return value.significand << -count;
  using Wide = unsigned __int128;
  const Wide unit = Wide{1} << std::min(count, 66);
  const auto kept = static_cast<std::uint64_t>(Wide{value.significand} >> std::min(count, 66));
  const Wide twice_lost = 2 * (value.significand & (unit - 1));
  switch (rounding) {
  case Rounding::nearest_even: return kept + (twice_lost + kept % 2 > unit ? 1 : 0);
  case Rounding::nearest_away: return kept + (twice_lost >= unit ? 1 : 0);
  case Rounding::toward_zero: return kept;
  default: return kept + (twice_lost != 0 && value.is_negative == (rounding == Rounding::down) ? 1 : 0);
  }
}

} // namespace

Format format_of(Type type) {
  switch (type) {
  case Type::f16:
  case Type::f16x2: return {5, 10};
  case Type::bf16:
  case Type::bf16x2: return {8, 7};
  case Type::tf32: return {8, 10};
  case Type::f64: return {11, 52};
  case Type::e4m3:
  case Type::e4m3x2: return {4, 3, false};
  case Type::e5m2:
  case Type::e5m2x2: return {5, 2};
  default: return {8, 23};
  }
}

Unpacked unpack(Format format, std::uint64_t bits) {
  const bool is_negative = (bits & format.sign_bit()) != 0;
  const std::uint64_t magnitude = bits & format.nan();
  if (magnitude > format.largest())
    return {format.has_infinity && magnitude == format.infinity() ? Unpacked::Kind::infinite : Unpacked::Kind::nan,
            is_negative};
  const int field = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
  return {Unpacked::Kind::finite, is_negative, magnitude - (std::uint64_t(field - 1) << format.fraction_bits),
          field - format.bias() - format.fraction_bits};
}

std::uint64_t pack(Format format, const Unpacked& value, Rounding rounding, bool stays_finite) {
  if (value.kind == Unpacked::Kind::nan)
    return format.nan();
  const std::uint64_t sign = value.is_negative ? format.sign_bit() : 0;
  const std::uint64_t infinite = stays_finite ? format.largest() : format.largest() + 1;
  if (value.kind == Unpacked::Kind::infinite || value.significand == 0)
    return sign | (value.kind == Unpacked::Kind::infinite ? infinite : 0);

  // The significand's leading one adds itself to the exponent's field, and so does a carry out of the rounding.
  const int field =
      std::max(value.exponent + static_cast<int>(std::bit_width(value.significand)) - 1 + format.bias(), 1);
  const int lost_bits = field - format.bias() - format.fraction_bits - value.exponent;
  const std::uint64_t magnitude =
      (std::uint64_t(field - 1) << format.fraction_bits) + rounded(value, lost_bits, rounding);
  if (magnitude <= format.largest())
    return sign | magnitude;
  const bool rounds_inward =
      rounding == Rounding::toward_zero || rounding == (value.is_negative ? Rounding::up : Rounding::down);
  return sign | (rounds_inward ? format.largest() : infinite);
}

Unpacked round_to_integer(Unpacked value, Rounding rounding) {
  if (value.exponent < 0) {
    value.significand = rounded(value, -value.exponent, rounding);
    value.exponent = 0;
  }
  return value;
}

} // namespace weft::machine
