// How Hopper's matrix units add. The references' bounds and the PTX machine both take it from here.
#pragma once

namespace weft::hopper {

/// A unit takes a step of products at a time. It aligns those and the accumulator to the largest exponent among them,
/// cuts each to some fraction bits, adds them exactly, and cuts the sum.
struct Accumulation {
  int products_in_a_step;
  int fraction_bits;
  int result_fraction_bits; ///< Of a `float`.
};

inline constexpr Accumulation of_16_bits{16, 25, 23}, of_tf32{8, 25, 23}, of_8_bits{32, 13, 13};

} // namespace weft::hopper
