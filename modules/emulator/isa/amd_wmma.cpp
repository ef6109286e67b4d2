// WMMA, the matrix instructions of RDNA3, for waves of 32.
//
// The layouts are those of AMD's matrix instruction calculator. Each lane holds a whole row of A and a column of B,
// which the two halves of the wave repeat. The sums of row i are in the register i / 2 of the half i % 2. AMD does not
// say how they are rounded, so each is the nearest value to the true one.
#include "isa/amd.hpp"
#include "isa/formats.hpp"

namespace weft::machine {
namespace {

constexpr int side = 16, sum_words = 8;

struct Shape {
  Type factor, sum; ///< The sign of an integer factor is an argument.

  [[nodiscard]] int factor_words() const { return side * bits_of(factor) / 32; }
};

double value_of(Type type, uint32_t bits, bool is_signed) {
  return type == Type::f16    ? Half::widen(bits)
         : type == Type::bf16 ? Bfloat::widen(bits)
         : type == Type::f32  ? std::bit_cast<float>(bits)
                              : static_cast<double>(extended(bits, bits_of(type), is_signed));
}

struct Lines {
  /// Takes its arguments off the front.
  Lines(const WholeWave& wave, const Shape& shape, std::span<const Register>& inputs, Origin& origin) {
    const std::size_t first = is_floating(shape.factor) ? 0 : 1;
    const bool is_signed = first == 1 && wave.uniform(inputs[0]) != 0;
    const int terms_in_word = side / shape.factor_words();
    for (int word = 0; word < shape.factor_words(); ++word) {
      const PerWideLane<uint32_t> bits = wave.read(inputs[first + word]);
      undefined |= wave.undefined(inputs[first + word], origin);
      for (int lane = 0; lane < wave_lanes; ++lane)
        for (int term = 0; term < terms_in_word; ++term)
          values[lane][word * terms_in_word + term] =
              value_of(shape.factor, bits[lane] >> 32 / terms_in_word * term, is_signed);
    }
    inputs = inputs.subspan(first + shape.factor_words());
  }

  PerLane<std::array<double, side>> values;
  WideMask undefined = 0;
};

/// The last argument says whether integers saturate, or which half of their words 16-bit sums are in.
void multiply(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const auto shape = tabulated<Shape>(instruction);
  std::span<const Register> inputs = instruction.inputs;
  Origin origin;
  const Lines a{wave, shape, inputs, origin};
  const Lines b{wave, shape, inputs, origin};
  const bool has_flag = shape.sum != Type::f32 && wave.uniform(inputs.back()) != 0;
  const bool is_narrow = bits_of(shape.sum) == 16;
  const int shift = is_narrow && has_flag ? 16 : 0;
  const uint32_t own_bits = is_narrow ? 0xffffU << shift : ~0U;

  for (int word = 0; word < sum_words; ++word) {
    PerWideLane<uint32_t> sums = wave.read(inputs[word]);
    PerLane<uint64_t> undefined{};
    static_cast<void>(wave.undefined(inputs[word], origin));
    for (int lane = 0; lane < wave_lanes; ++lane) {
      const int row_lane = lane / side * (side + 1) + 2 * word;
      double sum = value_of(shape.sum, sums[lane] >> shift, true);
      for (int term = 0; term < side; ++term)
        sum += a.values[row_lane][term] * b.values[lane][term];
      const auto exact = shape.sum == Type::s32 ? static_cast<int64_t>(sum) : 0;
      const uint32_t bits = shape.sum != Type::s32 ? from_double(format_of(shape.sum), sum)
                            : has_flag             ? saturated<int32_t>(exact)
                                                   : exact;
      sums[lane] = (sums[lane] & ~own_bits) | bits << shift;
      undefined[lane] = wave.undefined_bits(inputs[word], lane);
      if ((undefined[lane] & own_bits) != 0 || ((a.undefined >> row_lane | b.undefined >> lane) & 1) != 0)
        undefined[lane] |= own_bits;
    }
    wave.write(instruction.outputs[word], sums);
    origin.is_computed = true;
    for (int lane = 0; lane < wave_lanes; ++lane)
      if (undefined[lane] != 0)
        wave.spoil(instruction.outputs[word], lane, undefined[lane], origin);
  }
}

} // namespace

bool decode_wmma(Decoder& decoder, const Intrinsic& intrinsic) {
  constexpr std::pair<std::string_view, Shape> all[] = {
      {"wmma_f32_16x16x16_f16", {Type::f16, Type::f32}}, {"wmma_f32_16x16x16_bf16", {Type::bf16, Type::f32}},
      {"wmma_f16_16x16x16_f16", {Type::f16, Type::f16}}, {"wmma_bf16_16x16x16_bf16", {Type::bf16, Type::bf16}},
      {"wmma_i32_16x16x16_iu8", {Type::u8, Type::s32}},  {"wmma_i32_16x16x16_iu4", {Type::u4, Type::s32}}};
  for (const auto& [name, shape] : all)
    if (intrinsic.is(name)) {
      const int flags = shape.sum == Type::s32 ? 3 : shape.sum == Type::f32 ? 0 : 1;
      intrinsic.require_words(sum_words, 2 * shape.factor_words() + sum_words + flags);
      tabulate(emit_for_whole_wave(decoder, multiply, intrinsic), shape);
      return true;
    }
  return false;
}

} // namespace weft::machine
