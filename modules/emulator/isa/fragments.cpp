#include "isa/fragments.hpp"

#include "isa/lanewise.hpp"

#include <cstdio>

namespace weft::machine {
namespace {

/// Calls `visit(register, shift, lane, index in the matrix)` for each element.
template <class Visit>
void for_each_element(const Fragment& fragment, std::span<const Register> names, Visit visit) {
  const int count = fragment.elements_in_a_register();
  const int bits = bits_of(fragment.type);
  const auto index_of = [&](int lane, int element) {
    const auto [row, column] = fragment.place(lane, element);
    return row * fragment.columns + column;
  };
  const int along = index_of(1, 0);
  const int across = index_of(4, 0);
  for (int index = 0; index < static_cast<int>(fragment.registers()); ++index)
    for (int part = 0; part < count; ++part)
      for (int lane = 0, first = index_of(0, index * count + part); lane < wave_lanes; ++lane)
        visit(names[index], part * bits, lane, first + lane / 4 * across + lane % 4 * along);
}

} // namespace

Shape take_shape(Decoder& decoder) {
  Shape shape;
  const std::string text{decoder.take_numbered("m").value_or("")};
  int length = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): three digits cannot overflow
  const bool is_read = std::sscanf(text.c_str(), "%3dn%3dk%3d%n", &shape.m, &shape.n, &shape.k, &length) == 3 &&
                       length == std::ssize(text);
  Decoder::require(is_read && shape.m > 0 && shape.m % 8 == 0 && shape.n > 0 && shape.n % 8 == 0 && shape.k >= 4 &&
                       std::has_single_bit<unsigned>(shape.k),
                   "its shape is unknown");
  return shape;
}

Fragment fragment_of(Fragment::Role role, Type type, const Shape& shape) {
  const Fragment fragment{role, type, role == Fragment::Role::b ? shape.k : shape.m,
                          role == Fragment::Role::a ? shape.k : shape.n};
  Decoder::require(bits_of(type) <= 64 &&
                       (fragment.rows == 8 || fragment.rows % 16 == 0 || role == Fragment::Role::b) &&
                       (role == Fragment::Role::sums || shape.k % (4 * fragment.elements_in_a_register()) == 0),
                   "its shape is unknown for that type");
  return fragment;
}

std::pair<int, int> Fragment::place(int lane, int element) const {
  const int run = role == Role::sums ? 2 : elements_in_a_register();
  const int length = role == Role::b ? rows : columns;
  const int tiles_along = length / (4 * run);
  const int stacked = role == Role::b || rows == 8 ? 1 : 2;
  const int tile = element / run;
  const int line = 8 * (tile % stacked + tile / (stacked * tiles_along) * stacked) + lane / 4;
  const int along = (tile / stacked % tiles_along * 4 + lane % 4) * run + element % run;
  return role == Role::b ? std::pair{along, line} : std::pair{line, along};
}

void Fragment::read(const Wave& wave, std::span<const Register> names, Matrix& matrix) const {
  matrix.reshape(type, rows, columns);
  const uint64_t mask = ~uint64_t{0} >> (64 - bits_of(type));
  for_each_element(*this, names, [&](const Register& name, int shift, int lane, int index) {
    matrix.elements[index] = wave.get(name, lane) >> shift & mask;
  });
}

void Fragment::write(Wave& wave, std::span<const Register> names, const Matrix& matrix) const {
  for_each_element(*this, names, [&](const Register& name, int shift, int lane, int index) {
    wave.set(name, lane, (shift != 0 ? wave.get(name, lane) : 0) | matrix.elements[index] << shift);
  });
}

} // namespace weft::machine
