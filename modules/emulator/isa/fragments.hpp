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

  /// A and the sums go 16 rows at a time, and the names are those of one such band. Zeros fill a lesser one.
  [[nodiscard]] int bands() const { return role == Role::b ? 1 : (rows + band_rows - 1) / band_rows; }
  void read(const Wave& wave, std::span<const Register> names, Factor& factor) const;
  void read(const Wave& wave, std::span<const Register> names, Sums& sums) const;
  void write(Wave& wave, std::span<const Register> names, const Sums& sums) const;
};

[[nodiscard]] Fragment fragment_of(Fragment::Role role, Type type, const Shape& shape);

/// Refuses types that no product has together.
[[nodiscard]] MatrixUnit take_matrix_unit(Decoder& decoder, Type a, Type b, std::initializer_list<Type> sums);

/// Whether lanes can be chosen so, to give the places of a sparse A's elements.
[[nodiscard]] bool is_sparsity_selector(const Fragment& stored, std::uint64_t selector);
/// Spreads the stored half of a sparse A over all its terms.
void expand_sparse(Wave& wave, const Instruction& instruction, const Register& metadata, int selector, Factor& a);

} // namespace weft::machine
