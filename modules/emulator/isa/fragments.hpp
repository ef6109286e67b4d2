// Which lane and register of a wave holds which element of a matrix.
//
// A fragment is made of tiles of 8 lines, across which four lanes each hold some consecutive elements. The lines are
// the rows of A and of the sums, and the columns of B. `wmma` promises no layout, but kernels rely on its having
// `mma`'s.
#pragma once
#include "isa/matrix_unit.hpp"
#include "ptx/decoder.hpp"

namespace weft::machine {

struct Shape {
  int m = 0, n = 0, k = 0;
};

/// Takes a modifier such as `m16n8k16`.
[[nodiscard]] Shape take_shape(Decoder& decoder);

struct Fragment {
  enum class Role : std::uint8_t { a, b, sums };

  Role role;
  Type type;
  int rows, columns;

  [[nodiscard]] int elements_in_a_register() const { return std::max(32 / bits_of(type), 1); }
  [[nodiscard]] std::size_t registers() const {
    return static_cast<std::size_t>(rows) * columns / wave_lanes / elements_in_a_register();
  }
  /// Returns the row and the column of a lane's element.
  [[nodiscard]] std::pair<int, int> place(int lane, int element) const;

  void read(const Wave& wave, std::span<const Register> names, Matrix& matrix) const;
  void write(Wave& wave, std::span<const Register> names, const Matrix& matrix) const;
};

[[nodiscard]] Fragment fragment_of(Fragment::Role role, Type type, const Shape& shape);

} // namespace weft::machine
