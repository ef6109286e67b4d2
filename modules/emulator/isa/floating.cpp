// Floating-point arithmetic. What PTX defines exactly has the card's bits. An approximate instruction gives the nearest
// value to the true result instead, which is within the card's own error.
#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

bool is_pair(Type type) { return type == Type::f16x2 || type == Type::bf16x2; }
bool is_narrow(Type type) { return type >= Type::f16 && type <= Type::bf16x2; }

template <class T, std::size_t>
using Same = T;

/// Makes the handler of a function of `Arity` floats or doubles, for any type. `ForNarrow` must round to odd, or be
/// exact.
template <std::size_t Arity, bool IsVector, class Function, class ForNarrow = Function>
Handler handler_for(const Modes& modes, Function /*function*/, ForNarrow /*for_narrow*/ = {}) {
  const auto make = []<class T, class Wrapped>(T, Wrapped wrapped) {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      if constexpr (IsVector)
        return lanewise<T, Same<T, Index>...>(wrapped);
      else
        return lane_by_lane<T, Same<T, Index>...>(wrapped);
    }(std::make_index_sequence<Arity>{});
  };
  const auto narrow = [&]<class Narrow>(Narrow) {
    constexpr auto one = [](const Modes& own, auto... bits) {
      const uint32_t result = Narrow::round(ForNarrow{}(Narrow::widen(own.flushes ? Narrow::flush(bits) : bits)...));
      return own.flushes ? Narrow::flush(result) : result;
    };
    using One = decltype(one);
    if (is_pair(modes.type))
      return make(uint32_t{}, [](const Modes& own, std::same_as<uint32_t> auto... bits) {
        return One{}(own, bits...) | One{}(own, bits >> 16 ...) << 16;
      });
    return make(uint32_t{}, [](const Modes& own, std::same_as<uint32_t> auto... bits) { return One{}(own, bits...); });
  };
  switch (modes.type) {
  case Type::f64: return make(double{}, [](std::same_as<double> auto... values) { return Function{}(values...); });
  case Type::f32:
    if (modes.flushes)
      return make(float{}, [](std::same_as<float> auto... values) {
        return flushed(canonical(static_cast<float>(Function{}(flushed(values)...))));
      });
    return make(float{}, [](std::same_as<float> auto... values) {
      return canonical(static_cast<float>(Function{}(values...)));
    });
  case Type::f16:
  case Type::f16x2: return narrow(Half{});
  case Type::bf16:
  case Type::bf16x2: return narrow(Bfloat{});
  default: Decoder::refuse("its type is unknown there");
  }
}

template <bool NegatesProduct, bool NegatesAddend>
Handler multiply_add(const Modes& modes) {
  return handler_for<3, true>(
      modes, [](auto a, auto b, auto c) { return std::fma(NegatesProduct ? -a : a, b, NegatesAddend ? -c : c); },
      [](float a, float b, float c) { return fused_to_odd(NegatesProduct ? -a : a, b, NegatesAddend ? -c : c); });
}

void with_rounding(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const ScopedRounding rounding{instruction.modes.rounding};
  instruction.inner(wave, instruction, lanes);
}

/// A NaN yields to a number, and -0 is less than +0.
template <bool IsMax, bool KeepsNan, bool IsByMagnitude>
constexpr auto extreme = []<class T>(T a, T b) {
  const bool is_negative = std::signbit(a) != std::signbit(b);
  if (IsByMagnitude) {
    a = std::abs(a);
    b = std::abs(b);
  }
  const bool takes_a = a == b ? std::signbit(a) != IsMax : (a > b) == IsMax;
  const T result = std::isnan(b) ? (KeepsNan ? b : a) : std::isnan(a) ? (KeepsNan ? a : b) : takes_a ? a : b;
  return IsByMagnitude && is_negative ? -result : result;
};

template <bool IsMax>
Handler extreme_handler(Decoder& decoder, const Modes& modes) {
  const bool keeps_nan = modes.type != Type::f64 && decoder.take("NaN");
  if (modes.type != Type::f64 && decoder.take("xorsign")) {
    Decoder::require(decoder.take("abs"));
    return keeps_nan ? handler_for<2, false>(modes, extreme<IsMax, true, true>)
                     : handler_for<2, false>(modes, extreme<IsMax, false, true>);
  }
  return keeps_nan ? handler_for<2, true>(modes, extreme<IsMax, true, false>)
                   : handler_for<2, true>(modes, extreme<IsMax, false, false>);
}

/// `rcp.approx.ftz.f64` and its like see and give only the high word.
template <class Function>
Handler on_high_word(Function /*function*/) {
  return lane_by_lane<uint64_t, uint64_t>([](uint64_t bits) {
    const auto high = [](uint64_t all) { return all & ((all & 0x7ff0000000000000) == 0 ? 1ULL << 63 : ~0ULL << 32); };
    const double result = Function{}(std::bit_cast<double>(high(bits)));
    return result != result ? 0x7fffffff00000000 : high(std::bit_cast<uint64_t>(result));
  });
}

template <class Function>
Handler approximation(const Modes& modes, Function function) {
  if (modes.type == Type::f64 && modes.flushes)
    return on_high_word(function);
  return handler_for<1, false>(
      modes, [](double x) { return Function{}(x); }, [](float x) { return static_cast<float>(Function{}(x)); });
}

Handler approximate_handler(Decoder& decoder, const Modes& modes) {
  const std::string_view opcode = decoder.opcode();
  if (opcode == "rcp")
    return approximation(modes, [](double x) { return 1 / x; });
  if (opcode == "rsqrt")
    return approximation(modes, [](double x) { return 1 / std::sqrt(x); });
  Decoder::require(modes.type != Type::f64, "its type is unknown there");
  if (opcode == "ex2")
    return approximation(modes, [](double x) { return std::exp2(x); });
  if (opcode == "tanh")
    return approximation(modes, [](double x) { return std::tanh(x); });
  Decoder::require(modes.type == Type::f32, "its type is unknown there");
  if (opcode == "div") // it multiplies by a reciprocal, which is flushed
    return handler_for<2, true>(
        modes, [](auto a, auto b) { return std::abs(b) > 0x1p126F ? a * (0 * std::copysign(1.0F, b)) : a / b; });
  if (opcode == "sqrt")
    return approximation(modes, [](double x) { return std::sqrt(x); });
  if (opcode == "lg2")
    return approximation(modes, [](double x) { return std::log2(x); });
  Decoder::require(opcode == "sin" || opcode == "cos");
  return opcode == "sin" ? approximation(modes, [](double x) { return std::sin(x); })
                         : approximation(modes, [](double x) { return std::cos(x); });
}

Handler exact_handler(Decoder& decoder, const Modes& modes) {
  const std::string_view opcode = decoder.opcode();
  if (opcode == "add")
    return handler_for<2, true>(modes, std::plus{});
  if (opcode == "sub")
    return handler_for<2, true>(modes, std::minus{});
  if (opcode == "mul")
    return handler_for<2, true>(modes, std::multiplies{}, [](float a, float b) { return fused_to_odd(a, b, -0.0F); });
  if (opcode == "fma" || opcode == "mad")
    return multiply_add<false, false>(modes);
  if (opcode == "min" || opcode == "max")
    return opcode == "min" ? extreme_handler<false>(decoder, modes) : extreme_handler<true>(decoder, modes);
  if (opcode == "neg")
    return handler_for<1, true>(modes, std::negate{});
  if (opcode == "abs")
    return handler_for<1, true>(modes, [](auto a) { return std::abs(a); });
  Decoder::require(!is_narrow(modes.type), "its type is unknown there");
  if (opcode == "div")
    return handler_for<2, true>(modes, std::divides{});
  if (opcode == "rcp")
    return handler_for<1, true>(modes, [](auto a) { return 1 / a; });
  Decoder::require(opcode == "sqrt");
  return handler_for<1, true>(modes, [](auto a) { return std::sqrt(a); });
}

bool is_among(std::string_view opcode, std::initializer_list<std::string_view> opcodes) {
  return std::ranges::find(opcodes, opcode) != opcodes.end();
}

void decode_only_floating(Decoder& decoder) { decode_floating(decoder, decoder.take_type()); }

void decode_copy_sign(Decoder& decoder) {
  const Type type = decoder.take_type({Type::f32, Type::f64});
  constexpr auto with_sign_of_first = [](auto sign, auto magnitude) { return std::copysign(magnitude, sign); };
  decoder.emit_plain(type == Type::f32 ? lanewise<float, float, float>(with_sign_of_first)
                                       : lanewise<double, double, double>(with_sign_of_first),
                     type, {type, type});
}

void decode_test(Decoder& decoder) {
  const Type type = decoder.take_type({Type::f32, Type::f64});
  const int test = decoder.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  constexpr auto holds = [](const Modes& modes, auto x) {
    const bool is_subnormal = std::fpclassify(x) == FP_SUBNORMAL;
    return std::array{std::isfinite(x), std::isinf(x), !std::isnan(x), std::isnan(x), std::isfinite(x) && !is_subnormal,
                      is_subnormal}[modes.operation];
  };
  decoder
      .emit_plain(type == Type::f32 ? lane_by_lane<bool, float>(holds) : lane_by_lane<bool, double>(holds), Type::pred,
                  {type})
      .modes.operation = test;
}

} // namespace

Handler fused_handler(const Modes& modes, bool negates_product, bool negates_addend) {
  return negates_product  ? multiply_add<true, false>(modes)
         : negates_addend ? multiply_add<false, true>(modes)
                          : multiply_add<false, false>(modes);
}

void decode_floating(Decoder& decoder, Type type) {
  const std::string_view opcode = decoder.opcode();
  const bool is_approximate = decoder.take("approx");
  const bool can_round = !is_approximate && is_among(opcode, {"add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt"});
  const std::optional<int> rounding = !can_round        ? std::nullopt
                                      : is_narrow(type) ? decoder.take_any({"rn"})
                                                        : decoder.take_any({"rn", "rz", "rm", "rp"});
  const Modes modes{.type = type,
                    .rounding = Rounding(rounding.value_or(0)),
                    .flushes = (type != Type::f64 || is_approximate) && decoder.take("ftz")};
  if (opcode == "div" && type == Type::f32)
    decoder.take("full"); // it is within 2 ULPs, and the exact quotient serves

  const bool is_fused = is_among(opcode, {"fma", "mad"});
  const bool is_sum_or_product = is_among(opcode, {"add", "sub", "mul"});
  Handler finish = nullptr;
  if ((is_fused || is_sum_or_product) && type != Type::f64 && decoder.take("sat"))
    finish = handler_for<1, true>(modes, []<class T>(T a) { return a > 0 ? std::min<T>(a, 1) : 0; });
  else if (is_fused && is_narrow(type) && decoder.take("relu"))
    finish = handler_for<1, true>(modes, []<class T>(T a) { return a <= 0 ? 0 : a; });

  const Handler handler = is_approximate ? approximate_handler(decoder, modes) : exact_handler(decoder, modes);
  const Register result = decoder.output(type);
  std::vector<Register> inputs(is_fused ? 3 : is_sum_or_product || is_among(opcode, {"div", "min", "max"}) ? 2 : 1);
  for (Register& input : inputs)
    input = decoder.input(type);
  const Spread spread = is_pair(type) ? Spread::by_element : Spread::whole;
  Instruction& instruction =
      decoder.emit(modes.rounding == Rounding::nearest_even ? handler : with_rounding, {result}, inputs, spread);
  instruction.inner = handler;
  instruction.modes = modes;
  if (is_sum_or_product && !rounding && (finish == nullptr || opcode != "mul"))
    instruction.fusible = opcode == "mul" ? Fusible::multiply : opcode == "add" ? Fusible::add : Fusible::subtract;
  if (finish != nullptr)
    decoder.emit(finish, {result}, {result}, spread).modes = modes;
}

void add_floating_opcodes(Opcodes& table) {
  for (const char* const opcode : {"fma", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"})
    table[opcode] = decode_only_floating;
  table["copysign"] = decode_copy_sign;
  table["testp"] = decode_test;
}

} // namespace weft::machine
