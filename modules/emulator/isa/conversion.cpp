// `cvt`. One function converts anything to anything, and the usual cases have vector code beside it.
#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

/// The bits of `Modes::operation`.
constexpr uint8_t to_integral = 1, stays_finite = 2;

Type half_of(Type type) {
  switch (type) {
  case Type::f16x2: return Type::f16;
  case Type::bf16x2: return Type::bf16;
  case Type::e4m3x2: return Type::e4m3;
  case Type::e5m2x2: return Type::e5m2;
  default: return type;
  }
}

Exact clamped_to(Type type, Exact value) {
  const Exact limit = Exact{1} << (bits_of(type) - (is_signed(type) ? 1 : 0));
  return std::clamp<Exact>(value, is_signed(type) ? -limit : 0, limit - 1);
}

Exact integer_in(Type type, uint64_t bits) {
  return bits_of(type) == 64 && !is_signed(type) ? Exact{bits} : Exact{extended(bits, bits_of(type), is_signed(type))};
}

uint64_t to_integer(const Modes& modes, const Unpacked& value) {
  if (value.kind == Unpacked::Kind::nan) { // the card's answer depends on which unit converts
    const bool gives_zero = modes.source_type != Type::f64 && bits_of(modes.type) < 64;
    return gives_zero ? 0
                      : extended(uint64_t{1} << (bits_of(modes.type) - 1), bits_of(modes.type), is_signed(modes.type));
  }
  const bool is_huge = value.kind == Unpacked::Kind::infinite || value.exponent > 64;
  const Exact magnitude = is_huge ? Exact{1} << 100 : Exact{value.significand} << value.exponent;
  return static_cast<uint64_t>(clamped_to(modes.type, value.is_negative ? -magnitude : magnitude));
}

/// A float's or a double's NaN keeps its sign and what fits of its payload, and is made quiet.
uint64_t converted_nan(Format from, Format to, uint64_t bits) {
  const uint64_t payload = bits << (64 - from.fraction_bits) >> (64 - to.fraction_bits);
  return ((bits & from.sign_bit()) != 0 ? to.sign_bit() : 0) | to.infinity() | payload |
         uint64_t{1} << (to.fraction_bits - 1);
}

uint64_t convert_one(const Modes& modes, uint64_t bits) {
  const Type from = half_of(modes.source_type);
  const Type to = half_of(modes.type);
  if (modes.flushes && from == Type::f32 && to != Type::f16)
    bits = std::bit_cast<uint32_t>(flushed(std::bit_cast<float>(static_cast<uint32_t>(bits))));
  Unpacked value;
  if (is_floating(from)) {
    value = unpack(format_of(from), bits);
  } else {
    const Exact integer = integer_in(from, bits);
    if (!is_floating(to))
      return modes.saturates ? static_cast<uint64_t>(clamped_to(to, integer))
                             : extended(integer, bits_of(to), is_signed(to));
    value = {Unpacked::Kind::finite, integer < 0, static_cast<uint64_t>(integer < 0 ? -integer : integer)};
  }
  if ((modes.operation & to_integral) != 0)
    value = round_to_integer(value, modes.rounding);
  if (!is_floating(to))
    return to_integer(modes, value);

  const Format format = format_of(to);
  const bool is_nan = value.kind == Unpacked::Kind::nan;
  if ((modes.saturates && (is_nan || value.is_negative)) || (modes.clamps_negatives && value.is_negative && !is_nan))
    return 0;
  if (is_nan && (from == Type::f64 || to == Type::f64))
    return converted_nan(format_of(from), format, bits);
  if (is_nan && modes.rounding == Rounding::nearest_away) // the card does this rounding to TF32 with integers
    return ((bits >> 13) - ((modes.operation & stays_finite) != 0 ? 1 : 0)) << 13;
  uint64_t result = pack(format, value, modes.rounding, (modes.operation & stays_finite) != 0);
  if (modes.saturates)
    result = std::min(result, from_double(format, 1));
  if (modes.flushes && to == Type::f32)
    result = std::bit_cast<uint32_t>(flushed(std::bit_cast<float>(static_cast<uint32_t>(result))));
  return to == Type::tf32 ? result << 13 : result;
}

/// A pair's upper half comes from the first of two inputs, or from the upper half of one.
void convert(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Modes& modes = instruction.modes;
  const int source_half = instruction.inputs.size() == 2 ? 0 : bits_of(modes.source_type) / 2;
  const bool is_pair = half_of(modes.type) != modes.type;
  for (const int lane : LanesOf{lanes}) {
    const uint64_t upper = is_pair ? convert_one(modes, wave.get(instruction.inputs[0], lane) >> source_half)
                                         << bits_of(modes.type) / 2
                                   : 0;
    wave.set(instruction.outputs[0], lane, upper | convert_one(modes, wave.get(instruction.inputs.back(), lane)));
  }
}

Handler between_integers(Type to, Type from) {
  return with_width(width_of(to), [&]<class To>(To) {
    return with_width(width_of(from), []<class From>(From) {
      // `immediate` has the bits that each of the two types lacks of 64.
      return lanewise<To, From>([](const Modes& modes, uint64_t bits) {
        return extended(extended(bits, 64 - modes.immediate % 64, is_signed(modes.source_type)),
                        64 - modes.immediate / 64, is_signed(modes.type));
      });
    });
  });
}

template <class Narrow>
Handler from_floats(bool is_pair) {
  return is_pair ? lanewise<uint32_t, float, float>(
                       [](float a, float b) { return Narrow::round(a) << 16 | Narrow::round(b); })
                 : lanewise<uint32_t, float>([](float a) { return Narrow::round(a); });
}

/// Makes the handler of `finish(x)`, for a float that is flushed and rounded to an integer as the modes say.
template <class Result, class Finish>
Handler from_float(const Modes& modes, Finish /*finish*/) {
  const auto make = []<class Round>(Round) {
    return lanewise<Result, float>(
        [](const Modes& own, float a) { return Finish{}(own, Round{}(own.flushes ? flushed(a) : a)); });
  };
  if ((modes.operation & to_integral) == 0)
    return make([](float a) { return a; });
  switch (modes.rounding) {
  case Rounding::toward_zero: return make([](float a) { return std::trunc(a); });
  case Rounding::down: return make([](float a) { return std::floor(a); });
  case Rounding::up: return make([](float a) { return std::ceil(a); });
  default: return make([](float a) { return std::nearbyint(a); });
  }
}

Handler vector_handler(const Modes& modes) {
  constexpr auto same = [](auto a) { return a; };
  const Type to = modes.type;
  const Type from = modes.source_type;
  if (from == Type::f32 && to == Type::f32 && !modes.clamps_negatives && (modes.operation & stays_finite) == 0)
    return from_float<float>(modes, [](const Modes& own, float a) {
      return own.saturates ? (a > 0 ? std::min(a, 1.0F) : 0) : canonical(a);
    });
  if (from == Type::f32 && to == Type::s32)
    return from_float<int32_t>(modes, [](const Modes&, float a) {
      return a >= 0x1p31F ? std::numeric_limits<int32_t>::max()
                          : static_cast<int32_t>(a < 0x1p31F ? std::max(a, -0x1p31F) : 0);
    });
  if (modes.saturates || modes.flushes || modes.clamps_negatives)
    return nullptr;
  if (!is_floating(to) && !is_floating(from))
    return bits_of(from) == 32 && bits_of(to) == 64   ? widener(from)
           : bits_of(from) == 64 && bits_of(to) == 32 ? narrower()
                                                      : between_integers(to, from);
  if (modes.operation != 0 || modes.rounding != Rounding::nearest_even)
    return nullptr;
  if (to == Type::f32)
    switch (from) {
    case Type::s32: return lanewise<float, int32_t>(same);
    case Type::u32: return lanewise<float, uint32_t>(same);
    case Type::f64: return lanewise<float, double>(same);
    case Type::f16: return lanewise<float, uint32_t>([](uint32_t bits) { return canonical(Half::widen(bits)); });
    case Type::bf16: return lanewise<float, uint32_t>([](uint32_t bits) { return Bfloat::widen(bits); });
    default: return nullptr;
    }
  if (from == Type::f32 && (half_of(to) == Type::f16 || half_of(to) == Type::bf16))
    return half_of(to) == Type::f16 ? from_floats<Half>(half_of(to) != to) : from_floats<Bfloat>(half_of(to) != to);
  return from == Type::f32 && to == Type::f64 ? lanewise<double, float>(same) : nullptr;
}

void decode_pack(Decoder& decoder) {
  Decoder::require(decoder.take("sat"));
  const Type type =
      decoder.take_type({Type::u16, Type::s16, Type::u8, Type::s8, Type::u4, Type::s4, Type::u2, Type::s2});
  decoder.take_type({Type::s32});
  const Register result = decoder.output(Type::b32);
  const std::vector inputs{decoder.input(Type::s32), decoder.input(Type::s32),
                           bits_of(type) == 16 ? decoder.constant(0) : decoder.input(decoder.take_type({Type::b32}))};
  const Handler handler =
      lane_by_lane<uint32_t, int32_t, int32_t, uint32_t>([](const Modes& modes, int32_t a, int32_t b, uint64_t above) {
        const int bits = bits_of(modes.type);
        const auto field = [&](int32_t value) { return extended(clamped_to(modes.type, value), bits, false); };
        return (above << bits | field(a)) << bits | field(b);
      });
  decoder.emit(handler, {result}, inputs, Spread::by_bit).modes.type = type;
}

void decode_conversion(Decoder& decoder) {
  if (decoder.take("pack"))
    return decode_pack(decoder);
  Modes modes{.type = decoder.take_type(), .source_type = decoder.take_type()};
  const Type to = modes.type;
  const Type from = modes.source_type;
  const auto is_number = [](Type type) {
    return type > Type::b128 && bits_of(type) >= 8 && type != Type::u16x2 && type != Type::s16x2;
  };
  const bool is_pair = half_of(to) != to;
  Decoder::require(is_number(to) && is_number(from) && from != Type::tf32 &&
                       (half_of(from) == from ? !is_pair || from == Type::f32 : is_pair),
                   "its type is unknown there");

  if (const std::optional<int> rounding =
          is_floating(from) ? decoder.take_any({"rni", "rzi", "rmi", "rpi"}) : std::nullopt) {
    modes.rounding = Rounding(*rounding);
    modes.operation |= to_integral;
  } else if (is_floating(to)) {
    modes.rounding = Rounding(decoder.take_any({"rn", "rz", "rm", "rp", "rna"}).value_or(0));
  } else {
    Decoder::require(!is_floating(from), "it names no rounding");
  }
  modes.flushes = decoder.take("ftz");
  modes.saturates = decoder.take("sat");
  modes.clamps_negatives = is_floating(to) && decoder.take("relu");
  modes.operation |= is_floating(to) && decoder.take("satfinite") ? stays_finite : 0;
  modes.immediate = (64 - bits_of(to)) * 64 + (64 - bits_of(from));

  const Register result = decoder.output(to);
  std::vector inputs{decoder.input(from)};
  if (is_pair && half_of(from) == from)
    inputs.push_back(decoder.input(from));
  const Handler vector = vector_handler(modes);
  const bool moves_bits = !is_floating(to) && !is_floating(from) && !modes.saturates;
  Instruction& instruction = decoder.emit(vector != nullptr ? vector : convert, {result}, inputs,
                                          moves_bits ? Spread::by_bit
                                          : is_pair  ? Spread::by_element
                                                     : Spread::whole);
  instruction.modes = modes;
  if (moves_bits && std::min(bits_of(to), bits_of(from)) >= 32)
    instruction.arithmetic = Arithmetic::resize;
}

} // namespace

void add_conversion_opcodes(Opcodes& table) { table["cvt"] = decode_conversion; }

} // namespace weft::machine
