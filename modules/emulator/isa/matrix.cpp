// The matrix instructions of one wave: `mma`, `wmma`, and those that move tiles.
#include "isa/fragments.hpp"
#include "isa/lanewise.hpp"
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

using Role = Fragment::Role;

void take_sync_aligned(Decoder& decoder) { Decoder::require(decoder.take("sync") && decoder.take("aligned")); }

Instruction& emit_for_wave(Decoder& decoder, Handler handler, std::vector<Register> outputs,
                           std::vector<Register> inputs, Spread spread) {
  inputs.insert(inputs.begin(), decoder.constant(all_lanes));
  Instruction& instruction = decoder.emit(handler, std::move(outputs), std::move(inputs), spread);
  instruction.flow = Flow::together;
  return instruction;
}

/// A wave's access of a whole tile is in order with what its lanes do before and after.
void emit_wave_sync(Decoder& decoder) {
  decoder.function().traits.syncs_lanes = true;
  emit_for_wave(decoder, sync_lanes, {}, {}, Spread::used);
}

Type register_type(Type element) { return element == Type::f64 ? Type::b64 : Type::b32; }

struct Product {
  Fragment a, b, c, d;
  MatrixUnit unit;
};

void multiply(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  static thread_local Matrix a, b, sums;
  const auto product = tabulated<Product>(instruction);
  const std::span<const Register> inputs = std::span{instruction.inputs}.subspan(1);
  product.a.read(wave, inputs, a);
  product.b.read(wave, inputs.subspan(product.a.registers()), b);
  product.c.read(wave, inputs.last(product.c.registers()), sums);
  multiply_and_add(product.unit, a, b, sums, product.d.type);
  product.d.write(wave, instruction.outputs, sums);
}

void emit_product(Decoder& decoder, const Shape& shape, Type d, Type a, Type b, Type c) {
  Product product{fragment_of(Role::a, a, shape),
                  fragment_of(Role::b, b, shape),
                  fragment_of(Role::sums, c, shape),
                  fragment_of(Role::sums, d, shape),
                  {}};
  const bool is_double = a == Type::f64;
  Decoder::require(bits_of(a) == bits_of(b) && is_floating(a) == is_floating(b) && shape.m <= 32 && shape.n <= 32 &&
                       std::ranges::all_of(std::array{c, d},
                                           [&](Type sum) {
                                             return is_double        ? sum == a
                                                    : is_floating(a) ? sum == Type::f16 || sum == Type::f32
                                                                     : sum == Type::s32;
                                           }),
                   "its types are unknown together");
  product.unit.products_in_a_step = a == Type::tf32 ? (decoder.opcode() == "wmma" ? 4 : 8) : 16;
  product.unit.saturates = !is_floating(a) && decoder.take("satfinite");
  product.unit.rounding = Rounding(is_double ? decoder.take_any({"rn", "rz", "rm", "rp"}).value_or(0) : 0);
  if (a == Type::b1) {
    product.unit.uses_xor = decoder.take_one({"and", "xor"}) == 1;
    Decoder::require(decoder.take("popc"));
  }

  const std::vector<Register> outputs = decoder.outputs(register_type(d));
  Decoder::require(outputs.size() == product.d.registers(), "a list has the wrong length");
  std::vector<Register> inputs;
  for (const Fragment& fragment : {product.a, product.b, product.c}) {
    const std::vector<Register> own = decoder.inputs(register_type(fragment.type)); // `wmma` has some twice
    Decoder::require(own.size() >= fragment.registers(), "a list has the wrong length");
    inputs.insert(inputs.end(), own.begin(), own.begin() + static_cast<std::ptrdiff_t>(fragment.registers()));
  }
  Instruction& instruction = emit_for_wave(decoder, multiply, outputs, inputs, Spread::by_element);
  instruction.modes.type = d;
  tabulate(instruction, product);
}

void decode_mma(Decoder& decoder) {
  take_sync_aligned(decoder);
  Decoder::require(decoder.take("row") && decoder.take("col"));
  const Shape shape = take_shape(decoder);
  const std::array types{decoder.take_type(), decoder.take_type(), decoder.take_type(), decoder.take_type()};
  emit_product(decoder, shape, types[0], types[1], types[2], types[3]);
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

/// Returns the row of a tile of 8 by 8 halves, and the byte in it, of one half of a lane's register.
std::pair<int, int> place_in_tile(int lane, int half, bool is_transposed) {
  const int column = lane % 4 * 2 + half;
  return is_transposed ? std::pair{column, lane / 4 * 2} : std::pair{lane / 4, column * 2};
}

constexpr uint32_t tile_row_bytes = 16;

LaneMask row_lanes(std::size_t tiles) { return all_lanes >> (wave_lanes - 8 * tiles); }

/// The first lanes each name a row. `operation` is 1 if the tiles are transposed.
void load_tiles(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  const LaneMask rows = row_lanes(instruction.outputs.size());
  report_if_undefined(wave, instruction, instruction.inputs[0], rows, "uses it in an address");
  Targets targets;
  locate(wave, {instruction, instruction.memory.space, tile_row_bytes, Effect::load}, addresses_of(wave, instruction),
         rows, targets);
  const auto gather = [&](const PerLane<std::byte*>& sources, int tile, int lane) {
    std::array<uint16_t, 2> halves;
    for (int half = 0; half < 2; ++half) {
      const auto [row, byte] = place_in_tile(lane, half, instruction.modes.operation != 0);
      std::memcpy(&halves[half], sources[8 * tile + row] + byte, 2);
    }
    return std::bit_cast<uint32_t>(halves);
  };
  static constexpr std::array<std::byte, tile_row_bytes> all_defined{};
  const auto is_spoilt = [&](int row) {
    return std::memcmp(targets.undefined[row], all_defined.data(), tile_row_bytes) != 0;
  };
  bool has_undefined = false;
  for (const int row : LanesOf{targets.tracked})
    has_undefined |= is_spoilt(row);

  for (int tile = 0; const Register& output : instruction.outputs) {
    write_lanes<uint32_t>(wave, output.slot, lanes, [&](int lane) { return gather(targets.data, tile, lane); });
    wave.frame->undefined.define(output, lanes);
    for (const int lane : LanesOf{has_undefined && targets.tracked == rows ? lanes : 0})
      if (const uint32_t bits = gather(targets.undefined, tile, lane); bits != 0) {
        const auto [row, byte] = place_in_tile(lane, (bits & 0xffff) != 0 ? 0 : 1, instruction.modes.operation != 0);
        wave.frame->undefined.spoil(output, lane, bits,
                                    origin_at(wave, instruction, targets.generic[8 * tile + row] + byte));
      }
    ++tile;
  }
}

void store_tiles(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  const std::span<const Register> tiles = std::span{instruction.inputs}.subspan(1);
  report_if_undefined(wave, instruction, instruction.inputs[0], row_lanes(tiles.size()), "uses it in an address");
  using Rows = PerLane<std::array<std::byte, tile_row_bytes>>;
  const auto scatter = [&](auto bits_of_lane) {
    Rows rows;
    for (std::size_t tile = 0; tile < tiles.size(); ++tile)
      for (int lane = 0; lane < wave_lanes; ++lane)
        for (int half = 0; half < 2; ++half) {
          const auto [row, byte] = place_in_tile(lane, half, instruction.modes.operation != 0);
          const auto bits = static_cast<uint16_t>(bits_of_lane(tiles[tile], lane) >> 16 * half);
          std::memcpy(&rows[8 * tile + row][byte], &bits, sizeof bits);
        }
    return rows;
  };
  const Rows values = scatter([&](const Register& name, int lane) { return wave.values<uint32_t>(name.slot)[lane]; });
  Targets targets;
  locate(wave, {instruction, instruction.memory.space, tile_row_bytes, Effect::store, values[0].data()},
         addresses_of(wave, instruction), row_lanes(tiles.size()), targets);
  for (const int row : LanesOf{targets.lanes})
    store_defined(wave, targets, row, values[row].data(), tile_row_bytes);

  const UndefinedRegisters& undefined = wave.frame->undefined;
  if (std::ranges::none_of(tiles, [&](const Register& name) { return undefined.lanes(name) != 0; }))
    return;
  const Rows bits = scatter([&](const Register& name, int lane) {
    return has_lane(undefined.lanes(name), lane) ? undefined.bits(name, lane) : 0;
  });
  for (const int row : LanesOf{targets.tracked})
    std::memcpy(targets.undefined[row], bits[row].data(), tile_row_bytes);
}

void decode_tile_move(Decoder& decoder) {
  take_sync_aligned(decoder);
  Decoder::require(decoder.take("m8n8") && decoder.take("b16"));
  const bool loads = decoder.opcode() == "ldmatrix";
  MemoryAccess access{.space = take_space(decoder)};
  const std::vector<Register> outputs = loads ? decoder.outputs(Type::b32) : std::vector<Register>{};
  std::vector inputs{decoder.address(decoder.operand(), access)};
  if (!loads)
    std::ranges::copy(decoder.inputs(Type::b32), std::back_inserter(inputs));
  Decoder::require(outputs.size() + inputs.size() - 1 == 1U << decoder.take_one({"x1", "x2", "x4"}),
                   "a list has the wrong length");

  emit_wave_sync(decoder);
  Instruction& instruction = decoder.emit(loads ? load_tiles : store_tiles, outputs, inputs, Spread::own);
  instruction.effect = loads ? Effect::load : Effect::store;
  instruction.memory = access;
  instruction.modes.operation = decoder.take("trans") ? 1 : 0;
  emit_wave_sync(decoder);
}

void transpose_tile(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  require_whole_wave(wave, instruction, lanes);
  write_lanes<uint32_t>(wave, instruction.out, lanes, [&](int lane) {
    const auto half_of = [&](int half) {
      const auto [row, byte] = place_in_tile(lane, half, true);
      return wave.values<uint32_t>(instruction.in[1])[4 * row + byte / 4] >> byte % 4 * 8 & 0xffff;
    };
    return half_of(0) | half_of(1) << 16;
  });
}

void decode_transpose(Decoder& decoder) {
  take_sync_aligned(decoder);
  Decoder::require(decoder.take("m8n8") && decoder.take("trans") && decoder.take("b16"));
  const Register result = decoder.output(Type::b32);
  emit_for_wave(decoder, transpose_tile, {result}, {decoder.input(Type::b32)}, Spread::by_bit);
}

} // namespace

void require_whole_wave(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  if (lanes != all_lanes)
    wave.fail(Fault::illegal_instruction, "divergent wave operation", instruction, first_lane(lanes),
              "does without some of its 32 lanes what needs them all");
}

void add_matrix_opcodes(Opcodes& table) {
  table["mma"] = decode_mma;
  table["wmma"] = decode_wmma;
  table["ldmatrix"] = table["stmatrix"] = decode_tile_move;
  table["movmatrix"] = decode_transpose;
}

} // namespace weft::machine
