// The arithmetic of Hopper's matrix unit, on the 16 rows that one wave has.
#pragma once
#include "ptx/code.hpp"

#include <weft/matrix_unit.hpp>

namespace weft::machine {

inline constexpr int band_rows = 16, most_columns = 256, most_line_bytes = 128;

/// The rows of A or the columns of B. Each is a line of terms, packed as in memory.
struct Factor {
  Type type;
  int lines, terms;
  bool is_transposed; ///< All lines' elements of one term lie together.
  bool is_negated;
  /// For a sparse A, by row: the terms that it does not store, as bits. Their bytes are zero.
  std::array<std::uint64_t, band_rows> absent;
  alignas(32) std::array<std::byte, most_columns * most_line_bytes / 2> bytes;

  /// Leaves the bytes as they are.
  void reshape(Type own_type, int own_lines, int own_terms);
  [[nodiscard]] int line_bytes() const { return terms * bits_of(type) / 8; }
  [[nodiscard]] std::uint64_t at(int line, int term) const;
};

/// The bits of each element, column after column.
struct Sums {
  Type type;
  int columns;
  alignas(64) std::array<std::array<std::uint32_t, band_rows>, most_columns> words;
  std::array<std::array<std::uint64_t, band_rows>, 8> doubles;

  void clear(Type own_type, int own_columns);
};

struct MatrixUnit {
  hopper::Accumulation accumulation = hopper::of_16_bits; ///< A half is rounded to nearest.
  bool saturates = false;                                 ///< For integers.
  bool uses_xor = false;                                  ///< For single bits, in place of `and`.
  Rounding rounding = Rounding::nearest_even;             ///< For doubles.
  bool is_sparse = false;                                 ///< A step then spans twice the terms.
  bool widens_8_bits = false; ///< `mma` has no unit for fp8, and the assembler makes two products of halves.
};

/// Adds `a * b` to the sums, and leaves them of `result_type`. A has 16 lines.
void multiply_and_add(const MatrixUnit& unit, const Factor& a, const Factor& b, Sums& sums, Type result_type);

} // namespace weft::machine
