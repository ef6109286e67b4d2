// Moves, logic, shifts and bit fields.
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

template <class Operation>
void on_predicates(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  write_predicate(
      wave, instruction.out, lanes,
      Operation{}(wave.predicate(instruction.in[0]), wave.predicate(instruction.in[instruction.inputs.size() - 1])));
}

/// Packs the inputs into one output, or unpacks one input, from the low bits up. `immediate` is the width of a part.
void pack(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const int bits = static_cast<int>(instruction.modes.immediate);
  PerLane<uint64_t> whole{};
  for (std::size_t index = 0; index < instruction.inputs.size(); ++index)
    for (int lane = 0; lane < wave_lanes; ++lane)
      whole[lane] |=
          (wave.values<uint32_t>(instruction.in[index])[lane] & (~0U >> (32 - bits))) * (uint64_t{1} << index * bits);
  if (instruction.outputs[0].width == Width::wide)
    write_lanes<uint64_t>(wave, instruction.out, lanes, [&](int lane) { return whole[lane]; });
  else
    write_lanes<uint32_t>(wave, instruction.out, lanes, [&](int lane) { return whole[lane]; });
}

template <class Whole>
void unpack(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const int bits = static_cast<int>(instruction.modes.immediate);
  PerLane<Whole> whole;
  std::memcpy(whole.data(), wave.values<Whole>(instruction.in[0]), sizeof whole);
  for (int shift = 0; const Register& part : instruction.outputs) {
    write_lanes<uint32_t>(wave, part.slot, lanes,
                          [&](int lane) { return whole[lane] >> shift & (~0U >> (32 - bits)); });
    shift += bits;
  }
}

void emit_copy(Decoder& decoder, const Register& to, const Register& from) {
  decoder.emit(copier(to.width), {to}, {from}, Spread::by_bit).effect = Effect::copy;
}

/// Returns the registers of an operand of `bits` in all, and the width of each.
std::pair<std::vector<Register>, int> parts_of(Decoder& decoder, Type type, bool is_output) {
  const std::size_t count = decoder.peek().kind == Operand::Kind::list ? decoder.peek().items.size() : 1;
  Decoder::require(count == 1 || ((count == 2 || count == 4) && bits_of(type) >= static_cast<int>(8 * count)),
                   "a list has the wrong length");
  const int bits = bits_of(type) / static_cast<int>(count);
  const Type part = count == 1 ? type : bits == 64 ? Type::b64 : Type::b32;
  return {is_output ? decoder.outputs(part) : decoder.inputs(part), std::min(bits, 64)};
}

void decode_move(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto [outputs, output_bits] = parts_of(decoder, type, true);
  const auto [inputs, input_bits] = parts_of(decoder, type, false);
  const std::size_t groups = std::min(outputs.size(), inputs.size());
  Decoder::require(output_bits == input_bits || std::max(output_bits, input_bits) == std::min(bits_of(type), 64));
  for (std::size_t group = 0; group < groups; ++group) {
    const auto part = [&](const std::vector<Register>& all) {
      const auto count = static_cast<std::ptrdiff_t>(all.size() / groups);
      return std::vector(all.begin() + count * group, all.begin() + count * (group + 1));
    };
    if (output_bits == input_bits)
      emit_copy(decoder, outputs[group], inputs[group]);
    else
      emit_packing(decoder, part(outputs), part(inputs), std::min(output_bits, input_bits));
  }
}

template <class Operation>
void decode_logic(Decoder& decoder) {
  const Type type = decoder.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
  const Handler handler = type == Type::pred
                              ? on_predicates<Operation>
                              : with_width(width_of(type), []<class T>(T) { return lanewise<T, T, T>(Operation{}); });
  decoder.emit_plain(handler, type, {type, type}, Spread::by_bit).arithmetic =
      decoder.opcode() == "and" ? Arithmetic::low_bits : Arithmetic::other;
}

void decode_not(Decoder& decoder) {
  const Type type = decoder.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
  if (decoder.opcode() == "cnot")
    decoder.emit_plain(with_integer(type, []<class T>(T) { return lanewise<T, T>([](T a) { return a == 0; }); }), type,
                       {type});
  else
    decoder.emit_plain(
        type == Type::pred
            ? predicate_negator()
            : with_width(width_of(type), []<class T>(T) { return lanewise<T, T>([](T a) { return ~a; }); }),
        type, {type}, Spread::by_bit);
}

void decode_lookup_logic(Decoder& decoder) {
  decoder.take_type({Type::b32});
  const std::optional<int> combination = decoder.take_any({"or", "and"});
  const Operand& results = decoder.operand();
  Decoder::require((results.kind == Operand::Kind::pair) == combination.has_value());
  const Register result = decoder.output(combination ? results.items[0] : results, Type::b32);
  const std::vector inputs{decoder.input(Type::b32), decoder.input(Type::b32), decoder.input(Type::b32)};
  const Handler handler =
      lanewise<uint32_t, uint32_t, uint32_t, uint32_t>([](const Modes& modes, uint32_t a, uint32_t b, uint32_t c) {
        uint32_t bits = 0;
        for (int row = 0; row < 8; ++row)
          bits |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c) &
                  -(modes.immediate >> row & 1);
        return bits;
      });
  const auto table = static_cast<uint32_t>(decoder.integer());
  decoder.emit(handler, {result}, inputs, Spread::by_bit).modes.immediate = table;
  if (combination) {
    const Handler combine = lanewise<bool, uint32_t, bool>(
        [](const Modes& modes, uint32_t d, bool q) { return modes.operation == 0 ? d != 0 || q : d != 0 && q; });
    decoder.emit(combine, {decoder.output(results.items[1], Type::pred)}, {result, decoder.input(Type::pred)})
        .modes.operation = *combination;
  }
}

void decode_shift(Decoder& decoder) {
  const Type type = decoder.take_type();
  const bool is_left = decoder.opcode() == "shl";
  const Handler handler = with_integer(type, [&]<class T>(T) {
    constexpr uint32_t bits = 8 * sizeof(T);
    if (is_left)
      return lanewise<T, T, uint32_t>([](T a, uint32_t count) { return count < bits ? a << count % bits : 0; });
    return lanewise<T, T, uint32_t>(
        [](T a, uint32_t count) { return count < bits || std::is_signed_v<T> ? a >> std::min(count, bits - 1) : 0; });
  });
  decoder.emit_plain(handler, type, {type, Type::u32}, Spread::by_bit);
}

/// The count of a funnel shift, a mask or an extension is clamped to 32, or wraps. `operation` is 1 for the latter.
uint8_t take_count_mode(Decoder& decoder) { return decoder.take_one({"clamp", "wrap"}); }
uint32_t count_of(const Modes& modes, uint32_t count) {
  return modes.operation == 0 ? std::min(count, 32U) : count % 32;
}

void decode_funnel_shift(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32});
  const Modes modes{.operation = take_count_mode(decoder),
                    .immediate = static_cast<uint32_t>(decoder.take_one({"r", "l"}))};
  const Handler handler = lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      [](const Modes& own, uint64_t low, uint64_t high, uint32_t count) {
        return (high << 32 | low) >> (own.immediate == 0 ? count_of(own, count) : 32 - count_of(own, count));
      });
  decoder.emit_plain(handler, type, {type, type, type}, Spread::by_bit).modes = modes;
}

void decode_mask(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32});
  const uint8_t mode = take_count_mode(decoder);
  const Handler handler =
      lanewise<uint32_t, uint32_t, uint32_t>([](const Modes& modes, uint32_t first, uint32_t length) {
        return ((uint64_t{1} << count_of(modes, length)) - 1) << count_of(modes, first);
      });
  decoder.emit_plain(handler, type, {type, type}).modes.operation = mode;
}

void decode_extension(Decoder& decoder) {
  const Type type = decoder.take_type({Type::u32, Type::s32});
  const uint8_t mode = take_count_mode(decoder);
  const Handler handler =
      lane_by_lane<uint32_t, uint32_t, uint32_t>([](const Modes& modes, uint32_t value, uint32_t length) {
        return count_of(modes, length) == 0
                   ? 0
                   : extended(value, static_cast<int>(count_of(modes, length)), is_signed(modes.type));
      });
  decoder.emit_plain(handler, type, {type, Type::u32}, Spread::by_bit).modes.operation = mode;
}

/// A field's place and length have 8 bits in a word. The card reads all their bits for a wide value.
template <class T>
uint32_t field_number(uint32_t number) {
  return sizeof(T) == 8 ? number : number % 256;
}

void decode_extract(Decoder& decoder) {
  const Type type = decoder.take_type({Type::u32, Type::s32, Type::u64, Type::s64});
  const Handler handler = with_integer(type, []<class T>(T) {
    return lanewise<T, T, uint32_t, uint32_t>([](T value, uint32_t first, uint32_t length) -> T {
      constexpr uint32_t bits = 8 * sizeof(T);
      first = field_number<T>(first);
      length = std::min(field_number<T>(length), bits);
      const T shifted = first < bits || std::is_signed_v<T> ? value >> std::min(first, bits - 1) : 0;
      const uint32_t unwanted = (bits - length) % bits;
      return length == 0 ? 0 : static_cast<T>(shifted << unwanted) >> unwanted;
    });
  });
  decoder.emit_plain(handler, type, {type, Type::u32, Type::u32}, Spread::by_bit);
}

void decode_insert(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32, Type::b64});
  const Handler handler = with_width(width_of(type), []<class T>(T) {
    return lanewise<T, T, T, uint32_t, uint32_t>([](T field, T value, uint32_t first, uint32_t length) {
      constexpr uint32_t bits = 8 * sizeof(T);
      first = field_number<T>(first);
      length = field_number<T>(length);
      const T mask = first >= bits ? 0 : (length >= bits ? ~T{0} : (T{1} << length % bits) - 1) << first % bits;
      return (value & ~mask) | (field << first % bits & mask);
    });
  });
  decoder.emit_plain(handler, type, {type, type, Type::u32, Type::u32}, Spread::by_bit);
}

void decode_count(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32, Type::b64});
  const bool counts_ones = decoder.opcode() == "popc";
  decoder.emit_plain(with_width(width_of(type),
                                [&]<class T>(T) {
                                  return counts_ones ? lanewise<uint32_t, T>([](T a) { return std::popcount(a); })
                                                     : lanewise<uint32_t, T>([](T a) { return std::countl_zero(a); });
                                }),
                     Type::u32, {type});
}

void decode_reverse(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32, Type::b64});
  decoder.emit_plain(
      with_width(width_of(type),
                 []<class T>(T) { return lanewise<T, T>([](T a) { return __builtin_elementwise_bitreverse(a); }); }),
      type, {type}, Spread::by_bit);
}

void decode_find_highest(Decoder& decoder) {
  const Type type = decoder.take_type({Type::u32, Type::s32, Type::u64, Type::s64});
  const bool gives_shift = decoder.take("shiftamt");
  const Handler handler = with_integer(type, []<class T>(T) {
    return lanewise<uint32_t, T>([](const Modes& modes, T value) {
      const auto bits = static_cast<std::make_unsigned_t<T>>(value < 0 ? ~value : value);
      return bits == 0              ? -1
             : modes.operation != 0 ? std::countl_zero(bits)
                                    : static_cast<int>(std::bit_width(bits)) - 1;
    });
  });
  decoder.emit_plain(handler, Type::u32, {type}).modes.operation = gives_shift ? 1 : 0;
}

void decode_find_nth(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32});
  const Handler handler =
      lane_by_lane<uint32_t, uint32_t, uint32_t, int32_t>([](uint32_t mask, uint32_t base, int64_t offset) {
        if (offset == 0)
          return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
        int64_t left = std::abs(offset);
        for (uint32_t at = base; at < 32; at += offset > 0 ? 1 : -1)
          if ((mask >> at & 1) != 0 && --left == 0)
            return at;
        return ~0U;
      });
  decoder.emit_plain(handler, type, {type, type, type});
}

/// Each named mode of `prmt` is four selectors, of which the low bits of its operand pick one.
constexpr std::array<std::array<uint16_t, 4>, 6> permutation_modes = {{{0x3210, 0x4321, 0x5432, 0x6543},
                                                                       {0x5670, 0x6701, 0x7012, 0x0123},
                                                                       {0x0000, 0x1111, 0x2222, 0x3333},
                                                                       {0x3210, 0x3211, 0x3222, 0x3333},
                                                                       {0x0000, 0x1110, 0x2210, 0x3210},
                                                                       {0x1010, 0x3232, 0x1010, 0x3232}}};

void decode_permute(Decoder& decoder) {
  const Type type = decoder.take_type({Type::b32});
  const std::optional<int> mode = decoder.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  const Register result = decoder.output(type);
  std::vector inputs{decoder.input(type), decoder.input(type), decoder.input(type)};
  if (mode) {
    const Handler look_up = lane_by_lane<uint32_t, uint32_t>(
        [](const Modes& modes, uint32_t c) { return permutation_modes[modes.operation][c % 4]; });
    Instruction& instruction = decoder.emit(look_up, {decoder.temporary(Width::word)}, {inputs[2]});
    instruction.modes.operation = *mode;
    inputs[2] = instruction.outputs[0];
  }
  const Handler handler =
      lanewise<uint32_t, uint32_t, uint32_t, uint32_t>([](uint32_t a, uint32_t b, uint32_t selectors) {
        uint32_t bytes = 0;
        for (int index = 0; index < 4; ++index) {
          const uint32_t selector = selectors >> 4 * index;
          const uint32_t byte = ((selector & 4) != 0 ? b : a) >> selector % 4 * 8 & 0xff;
          bytes |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * index;
        }
        return bytes;
      });
  decoder.emit(handler, {result}, inputs, Spread::by_bit);
}

} // namespace

void emit_packing(Decoder& decoder, std::vector<Register> outputs, std::vector<Register> inputs, int bits) {
  const Handler handler = outputs.size() == 1              ? pack
                          : inputs[0].width == Width::wide ? unpack<uint64_t>
                                                           : unpack<uint32_t>;
  decoder.emit(handler, std::move(outputs), std::move(inputs), Spread::by_bit).modes.immediate = bits;
}

Handler copier(Width width) {
  constexpr auto first = [](auto a, auto) { return a; };
  return width == Width::predicate
             ? on_predicates<decltype(first)>
             : with_width(width, []<class T>(T) { return lanewise<T, T>([](T a) { return a; }); });
}

Handler widener(Type from) {
  constexpr auto same = [](auto a) { return a; };
  return is_signed(from) ? lanewise<int64_t, int32_t>(same) : lanewise<uint64_t, uint32_t>(same);
}

Handler narrower() {
  return lanewise<uint32_t, uint64_t>([](uint64_t a) { return a; });
}

Handler predicate_negator() {
  return on_predicates<decltype([](LaneMask a, LaneMask) { return ~a; })>;
}

void add_bit_opcodes(Opcodes& table) {
  table["mov"] = decode_move;
  table["and"] = decode_logic<std::bit_and<>>;
  table["or"] = decode_logic<std::bit_or<>>;
  table["xor"] = decode_logic<std::bit_xor<>>;
  table["not"] = table["cnot"] = decode_not;
  table["lop3"] = decode_lookup_logic;
  table["shl"] = table["shr"] = decode_shift;
  table["shf"] = decode_funnel_shift;
  table["bmsk"] = decode_mask;
  table["szext"] = decode_extension;
  table["bfe"] = decode_extract;
  table["bfi"] = decode_insert;
  table["popc"] = table["clz"] = decode_count;
  table["brev"] = decode_reverse;
  table["bfind"] = decode_find_highest;
  table["fns"] = decode_find_nth;
  table["prmt"] = decode_permute;
}

} // namespace weft::machine
