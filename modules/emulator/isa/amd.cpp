// The intrinsics of AMD's that work lane by lane, and those of LLVM's that PTX lacks. An approximate one gives the
// nearest value to the true one.
#include "isa/amd.hpp"

#include "isa/formats.hpp"

#include <numbers>
#include <ranges>

namespace weft::machine {
namespace {

/// One lane's arguments and results.
class Lane {
public:
  Lane(const Wave& wave, const Instruction& instruction, int lane)
      : wave_{wave}, instruction_{instruction}, lane_{lane} {}

  uint32_t word() { return static_cast<uint32_t>(wave_.get(instruction_.inputs.at(next_input_++), lane_)); }
  /// These two are of the intrinsic's floating type.
  double real() {
    const Type type = instruction_.modes.type;
    const uint32_t low = word();
    return type == Type::f64   ? std::bit_cast<double>(low | uint64_t{word()} << 32)
           : type == Type::f16 ? Half::widen(low)
                               : std::bit_cast<float>(low);
  }
  void give_real(double value) {
    const Type type = instruction_.modes.type;
    give(static_cast<uint32_t>(type == Type::f32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                                 : from_double(format_of(type), value)));
    if (type == Type::f64)
      give(std::bit_cast<uint64_t>(value) >> 32);
  }
  void give(uint32_t bits) { wave_.set(instruction_.outputs.at(next_output_++), lane_, bits); }

  [[nodiscard]] bool saturates() const { return wave_.saturates_8_bits; }

private:
  const Wave& wave_;
  const Instruction& instruction_;
  int lane_;
  std::size_t next_input_ = 0, next_output_ = 0;
};

template <void (*Work)(Lane&)>
void in_each_lane(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  for (const int number : LanesOf{lanes}) {
    Lane lane{wave, instruction, number};
    Work(lane);
  }
}

template <auto Function>
void unary(Lane& lane) {
  lane.give_real(Function(lane.real()));
}

int exponent_of(double value) {
  int exponent = 0;
  std::frexp(value, &exponent);
  return std::isfinite(value) ? exponent : 0;
}

void split(Lane& lane) {
  const double value = lane.real();
  lane.give_real(std::ldexp(value, -exponent_of(value)));
  lane.give(exponent_of(value));
}

void scale(Lane& lane) {
  const double value = lane.real();
  lane.give_real(std::ldexp(value, static_cast<int32_t>(lane.word())));
}

void median(Lane& lane) {
  const std::array values{lane.real(), lane.real(), lane.real()};
  const double low = std::fmin(values[0], values[1]);
  const bool has_nan = std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  lane.give_real(has_nan ? std::fmin(low, values[2]) : std::clamp(values[2], low, std::fmax(values[0], values[1])));
}

/// Each byte of the third argument picks one of the others' eight, the sign of a half, or a constant.
void permute_bytes(Lane& lane) {
  const uint64_t high = lane.word();
  const uint64_t bytes = high << 32 | lane.word();
  uint32_t result = 0;
  for (uint32_t choices = lane.word(), shift = 0; shift < 32; shift += 8) {
    const uint32_t choice = choices >> shift & 0xff;
    const uint64_t byte = choice < 8     ? bytes >> 8 * choice
                          : choice < 12  ? -(bytes >> (16 * (choice - 7) - 1) & 1)
                          : choice == 12 ? 0
                                         : 0xff;
    result |= static_cast<uint32_t>(byte & 0xff) << shift;
  }
  lane.give(result);
}

void truncate_to_halves(Lane& lane) {
  const uint64_t low = from_double(format_of(Type::f16), lane.real(), Rounding::toward_zero);
  lane.give(low | from_double(format_of(Type::f16), lane.real(), Rounding::toward_zero) << 16);
}

constexpr uint32_t fnuz_nan = 0x80, fnuz_largest = 0x7f;

/// Returns the exponent of its least subnormal value.
constexpr int least_fnuz_exponent(int fraction_bits) { return 1 - (1 << (6 - fraction_bits)) - fraction_bits; }

uint32_t narrow_to_fnuz(double value, int fraction_bits, bool saturates) {
  if (!std::isfinite(value))
    return fnuz_nan;
  const int least = least_fnuz_exponent(fraction_bits);
  const int exponent = value == 0 ? least : std::max(std::ilogb(value) - fraction_bits, least);
  const auto code =
      static_cast<uint32_t>(((exponent - least) << fraction_bits) + std::lrint(std::ldexp(std::abs(value), -exponent)));
  if (code > fnuz_largest && !saturates)
    return fnuz_nan;
  return std::min(code, fnuz_largest) | (value < 0 && code != 0 ? 0x80 : 0);
}

/// Two floats take the place of one half of an old word.
template <int FractionBits>
void narrow_pair(Lane& lane) {
  const uint32_t low = narrow_to_fnuz(lane.real(), FractionBits, lane.saturates());
  const uint32_t pair = low | narrow_to_fnuz(lane.real(), FractionBits, lane.saturates()) << 8;
  const uint32_t old = lane.word();
  lane.give(lane.word() != 0 ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair);
}

template <int FractionBits, int Count>
void widen_bytes(Lane& lane) {
  const uint32_t bytes = lane.word();
  for (uint32_t first = lane.word() * Count % 4, at = first; at < first + Count; ++at)
    lane.give_real(widen_fnuz(bytes >> 8 * at, FractionBits));
}

/// The random bits are added below the result's last place, and the sum is cut. One byte of an old word is replaced.
template <int FractionBits>
void narrow_stochastically(Lane& lane) {
  constexpr int dropped_bits = 23 - FractionBits;
  const double value = lane.real();
  const double share = std::ldexp(lane.word() % (1U << dropped_bits), -dropped_bits);
  const double unit = std::ldexp(1, std::max(exponent_of(value) - 1 - FractionBits, least_fnuz_exponent(FractionBits)));
  const double cut = std::copysign(std::floor(std::abs(value) / unit + share) * unit, value);
  const uint32_t old = lane.word();
  const uint32_t shift = lane.word() % 4 * 8;
  lane.give((old & ~(0xffU << shift)) | narrow_to_fnuz(cut, FractionBits, lane.saturates()) << shift);
}

template <class Format>
void dot_of_floats(Lane& lane) {
  const uint32_t a = lane.word();
  const uint32_t b = lane.word();
  const double products =
      double{Format::widen(a)} * Format::widen(b) + double{Format::widen(a >> 16)} * Format::widen(b >> 16);
  lane.give_real(products + lane.real());
}

enum class Signs : uint8_t { neither, both, given };

template <int Bits, Signs Kind>
void dot_of_integers(Lane& lane) {
  const auto take_sign = [&] { return Kind == Signs::given ? lane.word() != 0 : Kind == Signs::both; };
  const bool is_a_signed = take_sign();
  const uint32_t a = lane.word();
  const bool is_b_signed = take_sign();
  const uint32_t b = lane.word();
  Exact sum = extended(lane.word(), 32, Kind != Signs::neither);
  for (int shift = 0; shift < 32; shift += Bits)
    sum += Exact{extended(a >> shift, Bits, is_a_signed)} * extended(b >> shift, Bits, is_b_signed);
  lane.give(lane.word() == 0         ? static_cast<uint32_t>(sum)
            : Kind == Signs::neither ? saturated<uint32_t>(sum)
                                     : saturated<int32_t>(sum));
}

template <int Bits>
void sum_of_differences(Lane& lane) {
  const uint32_t a = lane.word();
  const uint32_t b = lane.word();
  uint32_t sum = lane.word();
  for (int shift = 0; shift < 32; shift += Bits)
    sum += std::abs(static_cast<int64_t>(extended(a >> shift, Bits, false) - extended(b >> shift, Bits, false)));
  lane.give(sum);
}

template <bool IsSigned>
void extract_field(Lane& lane) {
  const int64_t value = extended(lane.word(), 32, IsSigned);
  const uint32_t first = lane.word() % 32;
  const int length = static_cast<int>(lane.word() % 32);
  lane.give(length != 0 ? extended(value >> first, length, IsSigned) : 0);
}

template <bool IsSigned>
void multiply_24_bits(Lane& lane) {
  const int64_t a = extended(lane.word(), 24, IsSigned);
  lane.give(a * extended(lane.word(), 24, IsSigned));
}

void align_bytes(Lane& lane) {
  const uint64_t high = lane.word();
  const uint64_t both = high << 32 | lane.word();
  lane.give(both >> lane.word() % 4 * 8);
}

/// Only the bit of the mode register that makes conversions saturate is known.
void set_mode(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  constexpr uint32_t saturation_bit = 1 | 23 << 6;
  const int lane = first_lane(lanes);
  if (wave.get(instruction.inputs[0], lane) != saturation_bit)
    wave.fail(Fault::illegal_instruction, "unknown to weft", instruction, lane, "reaches it", "s_setreg of that field");
  wave.saturates_8_bits = wave.get(instruction.inputs[1], lane) % 2 != 0;
}

struct Known {
  Handler handler;
  int real_results, word_results, real_arguments, word_arguments;
  Spread spread = Spread::whole;
};

template <auto Function>
constexpr Known of_one_real{in_each_lane<unary<Function>>, 1, 0, 1, 0};

/// The names lack their types. The hardware's logarithm is to base 2, and its angles are in turns.
const std::map<std::string_view, Known>& known_intrinsics(bool is_llvms) {
  constexpr double turn = 2 * std::numbers::pi;
  constexpr Known power_of_two = of_one_real<[](double x) { return std::exp2(x); }>;
  constexpr Known binary_logarithm = of_one_real<[](double x) { return std::log2(x); }>;
  static const std::map<std::string_view, Known> of_llvm{
      {"canonicalize", of_one_real<[](double x) { return x; }>},
      {"cos", of_one_real<[](double x) { return std::cos(x); }>},
      {"exp", of_one_real<[](double x) { return std::exp(x); }>},
      {"exp10", of_one_real<[](double x) { return std::pow(10, x); }>},
      {"exp2", power_of_two},
      {"frexp", {in_each_lane<split>, 1, 1, 1, 0}},
      {"ldexp", {in_each_lane<scale>, 1, 0, 1, 1}},
      {"pow",
       {in_each_lane<[](Lane& lane) {
          const double base = lane.real();
          lane.give_real(std::pow(base, lane.real()));
        }>,
        1, 0, 2, 0}},
      {"log", of_one_real<[](double x) { return std::log(x); }>},
      {"log10", of_one_real<[](double x) { return std::log10(x); }>},
      {"log2", binary_logarithm},
      {"sin", of_one_real<[](double x) { return std::sin(x); }>}};
  static const std::map<std::string_view, Known> of_amd{
      {"cos", of_one_real<[](double x) { return std::cos(turn * x); }>},
      {"cvt_f32_bf8", {in_each_lane<widen_bytes<2, 1>>, 1, 0, 0, 2, Spread::by_element}},
      {"cvt_f32_fp8", {in_each_lane<widen_bytes<3, 1>>, 1, 0, 0, 2, Spread::by_element}},
      {"cvt_pk_bf8_f32", {in_each_lane<narrow_pair<2>>, 0, 1, 2, 2, Spread::by_bit}},
      {"cvt_pk_f32_bf8", {in_each_lane<widen_bytes<2, 2>>, 2, 0, 0, 2, Spread::by_element}},
      {"cvt_pk_f32_fp8", {in_each_lane<widen_bytes<3, 2>>, 2, 0, 0, 2, Spread::by_element}},
      {"cvt_pk_fp8_f32", {in_each_lane<narrow_pair<3>>, 0, 1, 2, 2, Spread::by_bit}},
      {"cvt_pkrtz", {in_each_lane<truncate_to_halves>, 0, 1, 2, 0, Spread::by_bit}},
      {"exp2", power_of_two},
      {"fdot2_f32_bf16", {in_each_lane<dot_of_floats<Bfloat>>, 1, 0, 1, 3}},
      {"fdot2", {in_each_lane<dot_of_floats<Half>>, 1, 0, 1, 3}},
      {"fmed3", {in_each_lane<median>, 1, 0, 3, 0}},
      {"fract", of_one_real<[](double x) { return x - std::floor(x); }>},
      {"log", binary_logarithm},
      {"perm", {in_each_lane<permute_bytes>, 0, 1, 0, 3, Spread::by_bit}},
      {"rcp", of_one_real<[](double x) { return 1 / x; }>},
      {"rsq", of_one_real<[](double x) { return 1 / std::sqrt(x); }>},
      {"s_setreg", {set_mode, 0, 0, 0, 2}},
      {"sad_u16", {in_each_lane<sum_of_differences<16>>, 0, 1, 0, 3}},
      {"sad_u8", {in_each_lane<sum_of_differences<8>>, 0, 1, 0, 3}},
      {"sbfe_i32", {in_each_lane<extract_field<true>>, 0, 1, 0, 3, Spread::by_bit}},
      {"ubfe_i32", {in_each_lane<extract_field<false>>, 0, 1, 0, 3, Spread::by_bit}},
      {"sdot2", {in_each_lane<dot_of_integers<16, Signs::both>>, 0, 1, 0, 4}},
      {"sdot4", {in_each_lane<dot_of_integers<8, Signs::both>>, 0, 1, 0, 4}},
      {"sdot8", {in_each_lane<dot_of_integers<4, Signs::both>>, 0, 1, 0, 4}},
      {"sudot4", {in_each_lane<dot_of_integers<8, Signs::given>>, 0, 1, 0, 6}},
      {"sudot8", {in_each_lane<dot_of_integers<4, Signs::given>>, 0, 1, 0, 6}},
      {"udot2", {in_each_lane<dot_of_integers<16, Signs::neither>>, 0, 1, 0, 4}},
      {"udot4", {in_each_lane<dot_of_integers<8, Signs::neither>>, 0, 1, 0, 4}},
      {"udot8", {in_each_lane<dot_of_integers<4, Signs::neither>>, 0, 1, 0, 4}},
      {"mul_i24_i32", {in_each_lane<multiply_24_bits<true>>, 0, 1, 0, 2}},
      {"mul_u24_i32", {in_each_lane<multiply_24_bits<false>>, 0, 1, 0, 2}},
      {"alignbyte", {in_each_lane<align_bytes>, 0, 1, 0, 3, Spread::by_bit}},
      {"cvt_sr_bf8_f32", {in_each_lane<narrow_stochastically<2>>, 0, 1, 1, 3, Spread::by_bit}},
      {"cvt_sr_fp8_f32", {in_each_lane<narrow_stochastically<3>>, 0, 1, 1, 3, Spread::by_bit}},
      {"frexp_mant", of_one_real<[](double x) { return std::ldexp(x, -exponent_of(x)); }>},
      {"frexp_exp_i32", {in_each_lane<[](Lane& lane) { lane.give(exponent_of(lane.real())); }>, 0, 1, 1, 0}},
      {"sin", of_one_real<[](double x) { return std::sin(turn * x); }>},
      {"sqrt", of_one_real<[](double x) { return std::sqrt(x); }>}};
  return is_llvms ? of_llvm : of_amd;
}

bool decode_by_lane(Decoder& decoder, const Intrinsic& intrinsic, bool is_llvms) {
  for (const auto& [name, known] : known_intrinsics(is_llvms) | std::views::reverse) // a name before its own start
    if (intrinsic.is(name)) {
      const std::string_view types = intrinsic.name.substr(name.size());
      const Type type = types.starts_with("_f64") ? Type::f64 : types.starts_with("_f16") ? Type::f16 : Type::f32;
      Decoder::require(types.empty() || type != Type::f32 || types.starts_with("_f32"), "its types are unknown there");
      const int words = type == Type::f64 ? 2 : 1;
      intrinsic.require_words(known.real_results * words + known.word_results,
                              known.real_arguments * words + known.word_arguments);
      decoder.emit(known.handler, intrinsic.outputs, intrinsic.inputs, known.spread).modes.type = type;
      return true;
    }
  return false;
}

void decode_intrinsic(Decoder& decoder) {
  Decoder::require(decoder.function().module->text().is_for_amd);
  const bool is_llvms = decoder.take("llvm");
  const auto take_words = [&](auto take) {
    return decoder.peek().kind == Operand::Kind::list ? (decoder.*take)(Type::b32)
                                                      : (decoder.operand(), std::vector<Register>{});
  };
  Decoder::require(decoder.has_operand());
  const Intrinsic intrinsic{decoder.take_next(), take_words(&Decoder::outputs), take_words(&Decoder::inputs)};
  Decoder::require(decode_by_lane(decoder, intrinsic, is_llvms) || decode_across_lanes(decoder, intrinsic) ||
                   decode_mfma(decoder, intrinsic) || decode_wmma(decoder, intrinsic));
}

} // namespace

float widen_fnuz(uint32_t bits, int fraction_bits) {
  if ((bits & 0xff) == fnuz_nan)
    return std::numeric_limits<float>::quiet_NaN();
  const int field = std::max(static_cast<int>((bits & fnuz_largest) >> fraction_bits), 1) - 1;
  const auto unit = std::bit_cast<float>((127 + least_fnuz_exponent(fraction_bits) + field) << 23);
  return static_cast<float>((bits & fnuz_largest) - (field << fraction_bits)) * ((bits & 0x80) != 0 ? -unit : unit);
}

void add_amd_opcodes(Opcodes& table) { table["amd"] = decode_intrinsic; }

} // namespace weft::machine
