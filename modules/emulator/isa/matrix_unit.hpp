// The arithmetic of Hopper's matrix unit.
//
// It takes a step of products at a time. It aligns those and the accumulator to the largest exponent among them, cuts
// each to a fixed number of fraction bits, adds them exactly, and rounds the sum once. A product's exponent is the sum
// of its factors', so its significand may reach 4.
#pragma once
#include "ptx/code.hpp"

#include <span>

namespace weft::machine {

/// The bits of each element, row after row.
struct Matrix {
  Type type = Type::f32;
  int rows = 0, columns = 0;
  std::vector<std::uint64_t> elements = {};

  void reshape(Type own_type, int own_rows, int own_columns);
  [[nodiscard]] std::uint64_t& at(int row, int column) { return elements[row * columns + column]; }
  [[nodiscard]] std::uint64_t at(int row, int column) const { return elements[row * columns + column]; }
};

struct MatrixUnit {
  int products_in_a_step = 16;
  int fraction_bits = 25;
  int result_fraction_bits = 23;              ///< Of a float. A half is rounded to nearest.
  bool saturates = false;                     ///< For integers.
  bool uses_xor = false;                      ///< For single bits, in place of `and`.
  Rounding rounding = Rounding::nearest_even; ///< For doubles.
};

/// Adds `a * b` to `sums`, whose columns are a multiple of 8, and leaves them of `result_type`.
void multiply_and_add(const MatrixUnit& unit, const Matrix& a, const Matrix& b, Matrix& sums, Type result_type);

} // namespace weft::machine
