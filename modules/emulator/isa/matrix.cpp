// The matrix instructions of one wave: `mma` and `wmma`.
#include "isa/formats.hpp"
#include "isa/fragments.hpp"
#include "isa/lanewise.hpp"
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

using Role = Fragment::Role;

Type register_type(Type element) { return element == Type::f64 ? Type::b64 : Type::b32; }

struct Product {
  Fragment a, b, c, d;
  MatrixUnit unit;
  int sparsity_selector = 0;
};

/// The inputs are the lanes, A, B and the sums, and then any metadata.
void multiply(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  const auto product = tabulated<Product>(instruction);
  const std::span<const Register> of_a = std::span{instruction.inputs}.subspan(1);
  const std::span<const Register> of_b = of_a.subspan(product.a.registers());
  const std::span<const Register> of_sums = of_b.subspan(product.b.registers());
  const int bands = product.a.bands();
  const auto band_of = [&](std::span<const Register> names, const Fragment& fragment, int band) {
    return band == 0 ? names : names.subspan(fragment.registers() / 2);
  };
  Factor a;
  Factor b;
  std::array<Sums, 2> sums;
  product.b.read(wave, of_b, b);
  for (int band = 0; band < bands; ++band) {
    product.a.read(wave, band_of(of_a, product.a, band), a);
    if (product.unit.is_sparse)
      expand_sparse(wave, instruction, instruction.inputs.back(), product.sparsity_selector, a);
    product.c.read(wave, band_of(of_sums, product.c, band), sums[band]);
    multiply_and_add(product.unit, a, b, sums[band], product.d.type);
  }
  for (int band = 0; band < bands; ++band)
    product.d.write(wave, band_of(instruction.outputs, product.d, band), sums[band]);
}

void emit_product(Decoder& decoder, const Shape& shape, Type d, Type a, Type b, Type c) {
  MatrixUnit unit = take_matrix_unit(decoder, a, b, {c, d});
  if (a == Type::tf32 && decoder.opcode() == "wmma")
    unit.accumulation.products_in_a_step = 4;
  unit.widens_8_bits = a == Type::e4m3 || a == Type::e5m2;
  Product product{fragment_of(Role::a, a, {shape.m, shape.n, unit.is_sparse ? shape.k / 2 : shape.k}),
                  fragment_of(Role::b, b, shape), fragment_of(Role::sums, c, shape), fragment_of(Role::sums, d, shape),
                  unit};
  const int most_bits = a == Type::f64 ? 1024 : unit.is_sparse ? 512 : 256;
  Decoder::require(shape.m <= 32 && shape.n <= (a == Type::f64 || unit.widens_8_bits ? 8 : 32) &&
                       shape.k * bits_of(a) <= most_bits && (!unit.widens_8_bits || c == d),
                   "its shape is unknown for that type");

  const std::vector<Register> outputs = decoder.outputs(register_type(d));
  Decoder::require(outputs.size() == product.d.registers(), "a list has the wrong length");
  std::vector<Register> inputs;
  for (const Fragment& fragment : {product.a, product.b, product.c}) {
    const std::vector<Register> own = decoder.inputs(register_type(fragment.type)); // `wmma` has some twice
    Decoder::require(own.size() >= fragment.registers(), "a list has the wrong length");
    inputs.insert(inputs.end(), own.begin(), own.begin() + static_cast<std::ptrdiff_t>(fragment.registers()));
  }
  if (unit.is_sparse) {
    inputs.push_back(decoder.input(Type::b32));
    const uint64_t selector = decoder.integer();
    Decoder::require(is_sparsity_selector(product.a, selector), "its sparsity selector is unknown for that shape");
    product.sparsity_selector = static_cast<int>(selector);
  }
  Instruction& instruction = emit_for_wave(decoder, multiply, outputs, inputs, Spread::by_element);
  instruction.modes.type = d;
  tabulate(instruction, product);
}

/// Volta's shape is four products, each by two quads of lanes. Hopper has no unit for it, and works in floats.
/// The bits of `operation` say whether A is by columns, and whether B is by rows.
void multiply_by_quads(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  const Modes& modes = instruction.modes;
  const auto half_at = [&](int first, int lane, int element) {
    return Half::widen(wave.get(instruction.inputs[first + element / 2], lane) >> element % 2 * 16);
  };
  std::array<PerLane<float>, 8> results;
  for (int lane = 0; lane < wave_lanes; ++lane) {
    const auto lane_of = [&](int thread) { return (lane & 12) + thread % 4 + thread / 4 * 16; };
    const auto factor = [&](int which, int line, int term) {
      return (modes.operation >> which & 1) != 0 ? half_at(1 + 2 * which, lane_of(line / 4 * 4 + term), line % 4)
                                                 : half_at(1 + 2 * which, lane_of(line), term);
    };
    for (int element = 0; element < 8; ++element) {
      const bool is_half = modes.type == Type::f16;
      const int row = lane / 16 * 4 + (is_half ? lane % 4 : (lane & 1) + (element & 2));
      const int column = is_half ? element : (element & 5) + (lane & 2);
      const auto add = [&](int term, float sum) {
        return std::fma(factor(0, row, term), factor(1, column, term), sum);
      };
      results[element][lane] =
          is_half ? half_at(5, lane, element) + add(1, add(0, -0.0F)) + add(3, add(2, -0.0F))
                  : wave.values<float>(instruction.inputs[5 + element].slot)[lane] + add(3, add(2, add(1, add(0, 0))));
    }
  }
  for (std::size_t index = 0; index < instruction.outputs.size(); ++index)
    write_lanes<uint32_t>(wave, instruction.outputs[index].slot, lanes, [&](int lane) {
      return modes.type == Type::f16
                 ? Half::round(results[2 * index][lane]) | Half::round(results[2 * index + 1][lane]) << 16
                 : std::bit_cast<uint32_t>(canonical(results[index][lane]));
    });
}

void emit_product_by_quads(Decoder& decoder, Type sums, int layouts) {
  const std::vector<Register> outputs = decoder.outputs(Type::b32);
  std::vector<Register> inputs;
  for (const std::size_t count : {std::size_t{2}, std::size_t{2}, outputs.size()}) {
    const std::vector<Register> own = decoder.inputs(Type::b32);
    Decoder::require(own.size() == count && outputs.size() == (sums == Type::f16 ? 4 : 8),
                     "a list has the wrong length");
    inputs.insert(inputs.end(), own.begin(), own.end());
  }
  emit_for_wave(decoder, multiply_by_quads, outputs, inputs, Spread::by_element).modes = {
      .type = sums, .operation = static_cast<uint8_t>(layouts)};
}

void decode_mma(Decoder& decoder) {
  take_sync_aligned(decoder);
  const int of_a = decoder.take_one({"row", "col"});
  const int layouts = of_a + 2 * decoder.take_one({"col", "row"});
  const Shape shape = take_shape(decoder);
  const auto [d, a, b, c] =
      std::array{decoder.take_type(), decoder.take_type(), decoder.take_type(), decoder.take_type()};
  if (shape.m == 8 && shape.n == 8 && shape.k == 4 && a == Type::f16 && b == a && c == d && (d == a || d == Type::f32))
    return emit_product_by_quads(decoder, d, layouts);
  Decoder::require(layouts == 0, "its layouts are unknown for that shape");
  emit_product(decoder, shape, d, a, b, c);
}

struct TileAccess {
  Fragment fragment;
  int element;
  bool is_by_rows;
};

/// Gives the address of one element in each lane, from the tile's address and its stride.
void address_element(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto access = tabulated<TileAccess>(instruction);
  const Addresses tiles = addresses_of(wave, instruction);
  for (const int lane : LanesOf{lanes}) {
    const auto [row, column] = access.fragment.place(lane, access.element);
    const uint64_t stride = wave.get(instruction.inputs[1], lane);
    wave.set(instruction.outputs[0], lane,
             tiles[lane] + (access.is_by_rows ? row * stride + column : column * stride + row) *
                               bits_of(access.fragment.type) / 8);
  }
}

/// It becomes a plain load or store for each register, or for each element if those of a register lie apart.
void decode_tile_access(Decoder& decoder, const Shape& shape, bool loads) {
  const auto role = Role(std::min(decoder.take_one({"a", "b", "c", "d"}), 2));
  const bool is_by_rows = decoder.take_one({"row", "col"}) == 0;
  MemoryAccess tile{.space = take_space(decoder)};
  const Fragment fragment = fragment_of(role, decoder.take_type(), shape);
  const Type whole = register_type(fragment.type);
  std::vector<Register> values = loads ? decoder.outputs(whole) : std::vector<Register>{};
  const Register base = decoder.address(decoder.operand(), tile);
  values = loads ? values : decoder.inputs(whole);
  const Register stride = decoder.has_operand() ? decoder.input(Type::b32)
                                                : decoder.constant(is_by_rows ? fragment.columns : fragment.rows);
  const int count = fragment.elements_in_a_register();
  const int pieces = is_by_rows == (role != Role::b) ? 1 : count;
  Decoder::require(values.size() >= fragment.registers() && pieces <= 4 && shape.m <= 32 && shape.n <= 32,
                   "its shape is unknown for that type");

  emit_wave_sync(decoder);
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (index >= fragment.registers()) {
      if (loads)
        decoder.emit(copier(Width::word), {values[index]}, {values[index % fragment.registers()]}, Spread::by_bit);
      continue;
    }
    std::vector parts{values[index]};
    if (pieces > 1)
      std::generate_n(std::back_inserter(parts = {}), pieces, [&] { return decoder.temporary(Width::word); });
    if (pieces > 1 && !loads)
      emit_packing(decoder, parts, {values[index]}, 32 / pieces);
    for (int piece = 0; piece < pieces; ++piece) {
      Instruction& locating = decoder.emit(address_element, {decoder.temporary(Width::wide)}, {base, stride});
      locating.memory = tile;
      locating.arithmetic = Arithmetic::offset;
      tabulate(locating, TileAccess{fragment, static_cast<int>(index) * count + piece, is_by_rows});
      emit_access(decoder, loads ? Effect::load : Effect::store, {.space = tile.space},
                  pieces == 1   ? whole
                  : pieces == 2 ? Type::b16
                                : Type::b8,
                  Register{locating.outputs[0]}, {parts[piece]});
    }
    if (pieces > 1 && loads)
      emit_packing(decoder, {values[index]}, parts, 32 / pieces);
  }
  emit_wave_sync(decoder);
}

void decode_wmma(Decoder& decoder) {
  take_sync_aligned(decoder);
  const int operation = decoder.take_one({"load", "store", "mma"});
  const Shape shape = take_shape(decoder);
  if (operation < 2)
    return decode_tile_access(decoder, shape, operation == 0);
  decoder.take_one({"row", "col"}); // a fragment is the same whichever way it was loaded
  decoder.take_one({"row", "col"});
  const Type d = decoder.take_type();
  const Type second = decoder.take_type();
  if (const std::optional<Type> b = decoder.take_named<Type>())
    emit_product(decoder, shape, d, second, *b, decoder.take_type());
  else
    emit_product(decoder, shape, d, Type::f16, Type::f16, second);
}

} // namespace

void take_sync_aligned(Decoder& decoder) { Decoder::require(decoder.take("sync") && decoder.take("aligned")); }

Instruction& emit_for_wave(Decoder& decoder, Handler handler, std::vector<Register> outputs,
                           std::vector<Register> inputs, Spread spread) {
  inputs.insert(inputs.begin(), decoder.constant(all_lanes));
  Instruction& instruction = decoder.emit(handler, std::move(outputs), std::move(inputs), spread);
  instruction.flow = Flow::together;
  return instruction;
}

void emit_wave_sync(Decoder& decoder) {
  decoder.function().traits.syncs_lanes = true;
  emit_for_wave(decoder, sync_lanes, {}, {}, Spread::used);
}

void require_whole_wave(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  if (lanes != all_lanes)
    wave.fail(Fault::illegal_instruction, "divergent wave operation", instruction, first_lane(lanes),
              "does without some of its 32 lanes what needs them all");
}

void add_matrix_opcodes(Opcodes& table) {
  table["mma"] = decode_mma;
  table["wmma"] = decode_wmma;
}

} // namespace weft::machine
