// Integer arithmetic. The library is built with wrapping signed overflow.
#include "isa/lanewise.hpp"

#include <cmath>

namespace weft::machine {
namespace {

template <class T>
using Doubled =
    std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                       std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 4, int64_t, int32_t>,
                                          std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>>>;

constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr auto subtract = [](auto a, auto b) { return a - b; };
constexpr auto least = [](auto a, auto b) { return std::min(a, b); };
constexpr auto greatest = [](auto a, auto b) { return std::max(a, b); };
constexpr auto high_product = []<class T>(T a, T b) { return static_cast<T>(Doubled<T>{a} * b >> 8 * sizeof(T)); };

template <class Operation>
Handler on_pairs(Type type, Operation) {
  const auto make = []<class T>(T) {
    return lanewise<uint32_t, uint32_t, uint32_t>([](const Modes& modes, uint32_t a, uint32_t b) {
      const auto half = [&](int shift) {
        const auto value = static_cast<T>(Operation{}(static_cast<T>(a >> shift), static_cast<T>(b >> shift)));
        return uint32_t{static_cast<uint16_t>(modes.clamps_negatives ? std::max<T>(value, 0) : value)} << shift;
      };
      return half(0) | half(16);
    });
  };
  return type == Type::s16x2 ? make(int16_t{}) : make(uint16_t{});
}

template <class Operation>
Handler by_width(Type type, Operation operation) {
  Decoder::require(bits_of(type) >= 16 && bits_of(type) <= 64 && type != Type::u16x2 && type != Type::s16x2,
                   "its type is unknown there");
  return with_width(width_of(type), [&]<class T>(T) { return lanewise<T, T, T>(operation); });
}

bool is_pair(Type type) { return type == Type::u16x2 || type == Type::s16x2; }

/// Emits `a + b + carry`, or `a - b - borrow`, with the flag read and written as the opcode says.
void emit_with_carry(Decoder& decoder, Type type, bool subtracts, const Register& result, const Register& a,
                     const Register& b) {
  const Width width = width_of(type);
  const Register carry_in = decoder.opcode().ends_with('c') ? decoder.carry() : decoder.constant(0);
  constexpr auto exact = [](const Modes& modes, Exact x, Exact y, uint32_t carry) {
    return modes.operation != 0 ? x - y - carry : x + y + carry;
  };
  const auto emit = [&](Handler handler, const Register& to) {
    decoder.emit(handler, {to}, {a, b, carry_in}).modes.operation = subtracts ? 1 : 0;
  };

  std::optional<Register> carry_out;
  if (decoder.take("cc"))
    emit(with_width(width,
                    []<class T>(T) {
                      return lane_by_lane<uint32_t, T, T, uint32_t>([](const Modes& modes, T x, T y, uint32_t carry) {
                        return decltype(exact){}(modes, x, y, carry) >> 8 * sizeof(T) & 1;
                      });
                    }),
         carry_out.emplace(decoder.temporary(Width::word)));
  emit(with_width(width, [&]<class T>(T) { return lane_by_lane<T, T, T, uint32_t>(exact); }), result);
  if (carry_out)
    decoder.emit(copier(Width::word), {decoder.carry()}, {*carry_out});
}

void decode_sum(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_floating(type))
    return decode_floating(decoder, type);
  const bool subtracts = decoder.opcode().starts_with("sub");
  if (decoder.opcode().ends_with('c') || decoder.has("cc")) {
    Decoder::require(bits_of(type) == 32 || bits_of(type) == 64);
    const Register result = decoder.output(type);
    const Register a = decoder.input(type);
    return emit_with_carry(decoder, type, subtracts, result, a, decoder.input(type));
  }
  Handler handler = nullptr;
  if (type == Type::s32 && decoder.take("sat"))
    handler = lane_by_lane<int32_t, int32_t, int32_t>(
        [](const Modes& modes, Exact a, Exact b) { return saturated<int32_t>(modes.operation != 0 ? a - b : a + b); });
  else
    handler = subtracts ? by_width(type, subtract) : is_pair(type) ? on_pairs(type, add) : by_width(type, add);
  Instruction& instruction = decoder.emit_plain(handler, type, {type, type});
  instruction.modes.operation = subtracts ? 1 : 0;
  instruction.arithmetic = subtracts ? Arithmetic::difference : Arithmetic::offset;
}

Type doubled(Type type) {
  Decoder::require(type == Type::u16 || type == Type::s16 || type == Type::u32 || type == Type::s32,
                   "its type is unknown there");
  return bits_of(type) == 16 ? Type::b32 : Type::b64;
}

enum class Part : uint8_t { lo, hi, wide };

Handler multiplier(Type type, Part half, bool has_24_bits) {
  if (has_24_bits) {
    Decoder::require(bits_of(type) == 32 && half != Part::wide);
    return lane_by_lane<uint32_t, uint32_t, uint32_t>([](const Modes& modes, uint32_t a, uint32_t b) {
      return extended(a, 24, is_signed(modes.type)) * extended(b, 24, is_signed(modes.type)) >>
             (Part{modes.operation} == Part::hi ? 16 : 0);
    });
  }
  if (half == Part::lo)
    return by_width(type, [](auto a, auto b) { return a * b; });
  return with_integer(type, [&]<class T>(T) -> Handler {
    if constexpr (sizeof(T) < 8)
      if (half == Part::wide)
        return lanewise<Doubled<T>, T, T>([](Doubled<T> a, Doubled<T> b) { return a * b; });
    return lanewise<T, T, T>(high_product);
  });
}

void decode_product(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_floating(type))
    return decode_floating(decoder, type);
  const std::string_view opcode = decoder.opcode();
  const Part half = decoder.take_named<Part>().value_or(Part::lo);
  const Type result_type = half == Part::wide ? doubled(type) : type;
  const Width width = width_of(result_type);
  const Handler multiply = multiplier(type, half, opcode.ends_with("24"));
  const Register result = decoder.output(result_type);
  const Register a = decoder.input(type);
  const Register b = decoder.input(type);
  const auto emit_product = [&](const Register& to) {
    decoder.emit(multiply, {to}, {a, b}, Spread::by_element).modes = {.type = result_type,
                                                                      .operation = static_cast<uint8_t>(half)};
    return to;
  };
  if (opcode.starts_with("mul"))
    return void(emit_product(result));

  const Register c = decoder.input(result_type);
  if (opcode == "madc" || decoder.has("cc"))
    return emit_with_carry(decoder, type, false, result, emit_product(decoder.temporary(width)), c);
  if (opcode == "mad" && half == Part::lo) {
    const Handler handler =
        with_width(width, []<class T>(T) { return lanewise<T, T, T, T>([](T x, T y, T z) { return x * y + z; }); });
    Instruction& instruction = decoder.emit(handler, {result}, {a, b, c}, Spread::by_element);
    instruction.modes.type = type;
    instruction.arithmetic = Arithmetic::offset;
    return;
  }
  const Handler finish =
      type == Type::s32 && half == Part::hi && decoder.take("sat")
          ? lane_by_lane<int32_t, int32_t, int32_t>([](Exact x, Exact y) { return saturated<int32_t>(x + y); })
          : by_width(result_type, add);
  decoder.emit(finish, {result}, {emit_product(decoder.temporary(width)), c}).arithmetic = Arithmetic::offset;
}

/// The card gives all ones for a divisor of zero. PTX leaves it open, so using that is a finding.
template <class T, bool IsRemainder>
void divide(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const ValueSource<T> divisors{wave, instruction.in[1]};
  const LaneMask by_zero = lanes & lanes_where([&](int lane) { return divisors[lane] == 0; });
  constexpr auto by_doubles = [](T a, T b) -> T { // they are exact for words, and the loop becomes vector code
    const double quotient = std::trunc(static_cast<double>(a) / static_cast<double>(b == 0 ? 1 : b));
    const auto low_word = static_cast<T>(std::bit_cast<uint64_t>(quotient + 0x1.8p52));
    return b == 0 ? static_cast<T>(-1) : IsRemainder ? static_cast<T>(a - low_word * b) : low_word;
  };
  constexpr auto by_integers = [](T a, T b) -> T {
    if (b == 0)
      return static_cast<T>(-1);
    if (std::is_signed_v<T> && b == static_cast<T>(-1))
      return IsRemainder ? 0 : static_cast<T>(0 - a);
    return IsRemainder ? a % b : a / b;
  };
  if constexpr (sizeof(T) == 8)
    lane_by_lane<T, T, T>(by_integers)(wave, instruction, lanes);
  else
    lanewise<T, T, T>(by_doubles)(wave, instruction, lanes);
  if (by_zero != 0 && wave.checks().uninitialised)
    wave.frame->undefined.spoil_wholly(instruction.outputs[0], by_zero,
                                       {Origin::Cause::division_by_zero, true, wave.site(instruction)});
}

void decode_division(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_floating(type))
    return decode_floating(decoder, type);
  const bool is_remainder = decoder.opcode() == "rem";
  decoder.emit_plain(
      with_integer(type, [&]<class T>(T) -> Handler { return is_remainder ? divide<T, true> : divide<T, false>; }),
      type, {type, type});
}

template <class Operation>
void decode_extreme(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_floating(type))
    return decode_floating(decoder, type);
  const bool clamps = (type == Type::s32 || type == Type::s16x2) && decoder.take("relu");
  const Handler handler =
      is_pair(type) ? on_pairs(type, Operation{})
      : clamps
          ? lanewise<int32_t, int32_t, int32_t>([](int32_t a, int32_t b) { return std::max(Operation{}(a, b), 0); })
          : with_integer(type, []<class T>(T) { return lanewise<T, T, T>(Operation{}); });
  decoder.emit_plain(handler, type, {type, type}).modes.clamps_negatives = clamps;
}

void decode_sign(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_floating(type))
    return decode_floating(decoder, type);
  const bool negates = decoder.opcode() == "neg";
  decoder.emit_plain(with_integer(type,
                                  [&]<class T>(T) {
                                    return negates ? lanewise<T, T>([](T a) { return 0 - a; })
                                                   : lanewise<T, T>([](T a) { return a < 0 ? 0 - a : a; });
                                  }),
                     type, {type});
}

void decode_sad(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.emit_plain(
      with_integer(
          type,
          []<class T>(T) { return lanewise<T, T, T, T>([](T a, T b, T c) { return c + (a < b ? b - a : a - b); }); }),
      type, {type, type, type});
}

void decode_dot_product(Decoder& decoder) {
  const Modes modes{.type = decoder.take_type({Type::u32, Type::s32}),
                    .source_type = decoder.take_type({Type::u32, Type::s32}),
                    .operation = static_cast<uint8_t>(decoder.opcode() == "dp4a" ? 0 : decoder.take_one({"lo", "hi"}))};
  const auto make = []<int Terms>(std::integral_constant<int, Terms>) {
    return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>([](const Modes& own, uint32_t a, uint32_t b, uint32_t sum) {
      for (int term = 0; term < Terms; ++term)
        sum += static_cast<uint32_t>(extended(a >> 32 / Terms * term, 32 / Terms, is_signed(own.type)) *
                                     extended(b >> 8 * (term + 2 * own.operation), 8, is_signed(own.source_type)));
      return sum;
    });
  };
  const Handler handler =
      decoder.opcode() == "dp4a" ? make(std::integral_constant<int, 4>{}) : make(std::integral_constant<int, 2>{});
  decoder.emit_plain(handler, Type::b32, {Type::b32, Type::b32, Type::b32}, Spread::by_element).modes = modes;
}

} // namespace

void add_integer_opcodes(Opcodes& table) {
  for (const char* const opcode : {"add", "addc", "sub", "subc"})
    table[opcode] = decode_sum;
  for (const char* const opcode : {"mul", "mul24", "mad", "mad24", "madc"})
    table[opcode] = decode_product;
  table["div"] = table["rem"] = decode_division;
  table["min"] = decode_extreme<decltype(least)>;
  table["max"] = decode_extreme<decltype(greatest)>;
  table["abs"] = table["neg"] = decode_sign;
  table["sad"] = decode_sad;
  table["dp4a"] = table["dp2a"] = decode_dot_product;
}

} // namespace weft::machine
