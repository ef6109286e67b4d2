module;
#include <weft/matrix_unit.hpp>
export module weft.numeric:number_format;
import weft.prelude.standard;
import :data_type;

export namespace weft {

/// How a kernel rounds. The list may grow.
enum class Rounding : std::uint8_t {
  unspecified, ///< To nearest, except that a `float32` sum of products may be that of a matrix unit, which truncates.
  nearest,
  toward_zero,
};

/// A `DataType`, perhaps with fewer digits or another rounding. A `DataType` converts to it.
struct NumberFormat {
  /// Leaves the choice to the reference.
  constexpr NumberFormat() = default;

  constexpr NumberFormat(DataType whole_type, Rounding how = Rounding::unspecified)
      : type{whole_type}, rounding{how}, is_named{true} {}

  constexpr NumberFormat(DataType whole_type, int kept_digits, Rounding how, int step = 1)
      : type{whole_type}, digits{kept_digits}, rounding{how}, terms_per_step{step}, is_named{true} {}

  DataType type = DataType::float32;
  int digits = 0; ///< The significant bits, with the hidden one. 0 stands for all that the type has.
  Rounding rounding = Rounding::unspecified;
  int terms_per_step = 1; ///< How many products a truncating accumulator adds at once.
  bool is_named = false;  ///< Tells a `float32` that the caller chose from the default.
};

/// The input of NVIDIA's matrix units for `float`. Some libraries round to it, and others let the unit truncate.
inline constexpr NumberFormat tf32{DataType::float32, 11, Rounding::toward_zero};

/// The accumulator of the H100's matrix units for 8-bit floats, which is stored as a `float` but keeps fewer bits.
inline constexpr NumberFormat hopper_fp8_accumulator{DataType::float32, hopper::of_8_bits.result_fraction_bits + 1,
                                                     Rounding::toward_zero, hopper::of_8_bits.products_in_a_step};

} // namespace weft
