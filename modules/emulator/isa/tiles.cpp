// The instructions that move tiles of 8 by 8 halves between a wave's registers and shared memory.
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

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
  for (const int row : LanesOf{targets.tracked}) {
    std::memcpy(targets.undefined[row], bits[row].data(), tile_row_bytes);
    for (uint32_t byte = 0; wave.launch().is_direct && byte < tile_row_bytes; byte += 2) // as `Payload::give` does
      if (targets.undefined[row][byte] != std::byte{})
        wave.block->origins[targets.generic[row] + byte] = undefined.origin(tiles[row / 8]);
  }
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

void add_tile_opcodes(Opcodes& table) {
  table["ldmatrix"] = table["stmatrix"] = decode_tile_move;
  table["movmatrix"] = decode_transpose;
}

} // namespace weft::machine
