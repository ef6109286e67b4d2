#include "isa/fragments.hpp"

#include "isa/transfer.hpp"

#include <cstdio>

namespace weft::machine {
namespace {

using Tile = uint32_t __attribute__((ext_vector_type(wave_lanes)));
using TileColumn = uint32_t __attribute__((ext_vector_type(8)));

Tile by_columns(const Tile& lanes) {
  return __builtin_shufflevector(lanes, lanes, 0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29, 2, 6, 10, 14,
                                 18, 22, 26, 30, 3, 7, 11, 15, 19, 23, 27, 31);
}

Tile by_lanes(const Tile& columns) {
  return __builtin_shufflevector(columns, columns, 0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27, 4, 12, 20,
                                 28, 5, 13, 21, 29, 6, 14, 22, 30, 7, 15, 23, 31);
}

/// Calls `visit(name, shift, row, column)` for each element that a lane has of the sums, with its place in lane 0.
template <class Visit>
void for_each_sum(const Fragment& fragment, std::span<const Register> names, Visit visit) {
  const int packing = fragment.type == Type::f16 ? 1 : 0;
  int element = 0;
  for (int column = 0; column < fragment.columns; column += 8)
    for (int row = 0; row < std::min(fragment.rows, band_rows); row += 8)
      for (int odd = 0; odd < 2; ++odd)
        visit(names[element++ >> packing], 16 * odd * packing, row, column + odd);
}

/// The bytes that one index of a sparse A's metadata places.
int sparse_unit_bytes(Type type) { return bits_of(type) >= 16 ? 2 : 1; }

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

void Fragment::read(const Wave& wave, std::span<const Register> names, Factor& factor) const {
  const bool is_b = role == Role::b;
  factor.reshape(type, is_b ? columns : band_rows, is_b ? rows : columns);
  const int line_bytes = factor.line_bytes();
  const int stacked_lines = is_b || rows == 8 ? 8 : band_rows;
  if (!is_b && rows == 8)
    std::fill_n(&factor.bytes[std::size_t{8} * line_bytes], 8 * line_bytes, std::byte{});
  const auto copy_tiles = [&]<int ChunkBytes>() {
    const Register* name = names.data();
    for (int first = 0; first < (is_b ? columns : 1); first += 8)
      for (int along = 0; along < line_bytes; along += ChunkBytes)
        for (int line = first; line < first + stacked_lines; line += 8, ++name)
          for (int own = 0; own < 8; ++own)
            std::memcpy(&factor.bytes[(line + own) * line_bytes + along],
                        wave.registers + name->slot + own * ChunkBytes, ChunkBytes);
  };
  type == Type::f64 ? copy_tiles.operator()<32>() : copy_tiles.operator()<16>();
}

void Fragment::read(const Wave& wave, std::span<const Register> names, Sums& sums) const {
  sums.type = type;
  sums.columns = columns;
  if (rows == 8)
    sums.clear(type, columns);
  const uint32_t mask = type == Type::f16 ? 0xffff : ~0U;
  for_each_sum(*this, names, [&](const Register& name, int shift, int row, int column) {
    if (type == Type::f64) {
      for (int lane = 0; lane < wave_lanes; ++lane)
        sums.doubles[column + lane % 4 * 2][row + lane / 4] = wave.values<uint64_t>(name.slot)[lane];
      return;
    }
    const auto parts =
        std::bit_cast<std::array<TileColumn, 4>>(by_columns(read_at<Tile>(wave.registers + name.slot) >> shift & mask));
    for (int part = 0; part < 4; ++part)
      std::memcpy(&sums.words[column + 2 * part][row], &parts[part], sizeof(TileColumn));
  });
}

void Fragment::write(Wave& wave, std::span<const Register> names, const Sums& sums) const {
  for_each_sum(*this, names, [&](const Register& name, int shift, int row, int column) {
    if (type == Type::f64) {
      for (int lane = 0; lane < wave_lanes; ++lane)
        wave.values<uint64_t>(name.slot)[lane] = sums.doubles[column + lane % 4 * 2][row + lane / 4];
      return;
    }
    std::array<TileColumn, 4> parts;
    for (int part = 0; part < 4; ++part)
      std::memcpy(&parts[part], &sums.words[column + 2 * part][row], sizeof(TileColumn));
    Tile lanes = by_lanes(std::bit_cast<Tile>(parts));
    if (shift != 0)
      lanes = lanes << shift | read_at<Tile>(wave.registers + name.slot);
    std::memcpy(wave.registers + name.slot, &lanes, sizeof lanes);
  });
}

MatrixUnit take_matrix_unit(Decoder& decoder, Type a, Type b, std::initializer_list<Type> sums) {
  using enum Type;
  const auto is_one_of = [](Type type, std::initializer_list<Type> types) {
    return std::ranges::find(types, type) != types.end();
  };
  const auto are_both = [&](std::initializer_list<Type> types) { return is_one_of(a, types) && is_one_of(b, types); };
  const auto sums_are = [&](std::initializer_list<Type> types) {
    return std::ranges::all_of(sums, [&](Type sum) { return is_one_of(sum, types); });
  };
  const bool are_integers = are_both({s8, u8}) || are_both({s4, u4}) || are_both({b1});
  Decoder::require(are_integers                                ? sums_are({s32})
                   : are_both({f16}) || are_both({e4m3, e5m2}) ? sums_are({f16, f32})
                   : are_both({bf16}) || are_both({tf32})      ? sums_are({f32})
                                                               : are_both({f64}) && sums_are({f64}),
                   "its types are unknown together");
  MatrixUnit unit{a == tf32 ? hopper::of_tf32 : hopper::of_16_bits};
  unit.saturates = are_integers && decoder.take("satfinite");
  unit.rounding = Rounding(a == f64 ? decoder.take_any({"rn", "rz", "rm", "rp"}).value_or(0) : 0);
  if (a == b1) {
    unit.uses_xor = decoder.take_one({"and", "xor"}) == 1;
    Decoder::require(decoder.take("popc"));
  }
  unit.is_sparse = decoder.take_any({"sp", "sp::ordered_metadata"}).has_value();
  return unit;
}

bool is_sparsity_selector(const Fragment& stored, uint64_t selector) {
  const int row_bytes = stored.columns * bits_of(stored.type) / 8;
  return stored.rows == band_rows && stored.type != Type::b1 && stored.type != Type::f64 && row_bytes <= 32 &&
         selector < static_cast<uint64_t>(32 * sparse_unit_bytes(stored.type) / row_bytes);
}

/// Four bits place two stored units among four. Four neighbouring lanes have those of two rows that are 8 apart.
void expand_sparse(Wave& wave, const Instruction& instruction, const Register& metadata, int selector, Factor& a) {
  const int unit_bytes = sparse_unit_bytes(a.type);
  const int groups = a.line_bytes() / (2 * unit_bytes);
  std::array<std::byte, std::size_t{band_rows} * 32> stored;
  std::copy_n(a.bytes.begin(), band_rows * a.line_bytes(), stored.begin());
  a.terms *= 2;
  std::fill_n(a.bytes.begin(), band_rows * a.line_bytes(), std::byte{});
  for (int row = 0; row < band_rows; ++row) {
    a.absent[row] = ~uint64_t{0};
    for (int group = 0; group < groups; ++group) {
      const int lane = row % 8 * 4 + selector * groups / 4 + (unit_bytes == 2 ? group / 4 : group / 8 * 2 + row / 8);
      const uint64_t places =
          wave.get(metadata, lane) >> (unit_bytes == 2 ? row / 8 * 16 + group % 4 * 4 : group % 8 * 4);
      for (int which = 0; which < 2; ++which) {
        const int byte = (4 * group + static_cast<int>(places >> 2 * which & 3)) * unit_bytes;
        a.absent[row] &= ~(uint64_t{1} << byte / bytes_of(a.type));
        const std::byte* const from =
            &stored[static_cast<std::size_t>((row * groups + group) * 2 + which) * unit_bytes];
        std::byte* const to = &a.bytes[row * a.line_bytes() + byte];
        const auto is_zero = [&](const std::byte* unit) { return (unit[0] | unit[unit_bytes - 1]) == std::byte{}; };
        if (is_zero(to))
          std::copy_n(from, unit_bytes, to);
        else if (!is_zero(from))
          wave.report("bad sparse matrix", instruction, lane, "has metadata that puts two elements in one place,");
      }
    }
  }
}

} // namespace weft::machine
