// MFMA and its sparse form, the matrix instructions of CDNA3.
//
// The layouts are those of AMD's matrix instruction calculator. The arithmetic is that which MMA-Sim states, and has
// not been compared with a card. A step aligns its products to their largest exponent, cuts each to 24 fraction bits,
// and adds them. That sum and the accumulator are aligned in turn, rounded down, added, and rounded to nearest.
#include "isa/amd.hpp"
#include "isa/formats.hpp"

#include <cstdio>

namespace weft::machine {
namespace {

constexpr int most_terms = 64, most_sums = 2048, most_factors = 1024;

enum class Element : uint8_t { f16, bf16, xf32, fp8, bf8, i8, f32, f64 };

struct Shape {
  int side, terms, blocks; ///< Each block is a product of its own.
  Element a, b;
  bool is_sparse; ///< A has two of each four terms.

  [[nodiscard]] int bytes() const { return std::array{2, 2, 4, 1, 1, 1, 4, 8}[static_cast<int>(a)]; }
  [[nodiscard]] int items() const { return terms * side * blocks / wide_lanes; } ///< Of a factor, in each lane.
  [[nodiscard]] int factor_words() const { return items() * bytes() / 4; }
  [[nodiscard]] int words_of_a() const { return factor_words() / (is_sparse ? 2 : 1); }
  [[nodiscard]] int sum_words() const { return a == Element::f64 ? 2 : 1; }

  /// Returns the item and the lane of a row's first sum. Its others are in the lanes that follow.
  [[nodiscard]] std::pair<int, int> place_of_row(int block, int row) const {
    if (a == Element::f64 && side == 4)
      return {0, 16 * row + 4 * block};
    const int height = a == Element::f64 ? 1 : 4;
    const int bands = wide_lanes / side;
    const int blocks_in_item = std::max(wide_lanes * height / (side * side), 1);
    return {block * (side * side / wide_lanes) + row / (height * bands) * height + row % height,
            (block % blocks_in_item + row / height % bands * blocks_in_item) * side};
  }
};

double value_of(Element element, uint64_t bits) {
  switch (element) {
  case Element::f16: return Half::widen(bits);
  case Element::bf16: return Bfloat::widen(bits);
  case Element::xf32: return std::bit_cast<float>(static_cast<uint32_t>(bits) & ~0x1fffU);
  case Element::fp8: return widen_fnuz(bits, 3);
  case Element::bf8: return widen_fnuz(bits, 2);
  case Element::i8: return static_cast<int8_t>(bits);
  case Element::f32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
  default: return std::bit_cast<double>(bits);
  }
}

/// Returns 2 to a value's exponent, which is at least that of `least_normal`. Zero is far below any product.
[[gnu::always_inline]] inline double scale_of(double value, double least_normal) {
  const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7ff0'0000'0000'0000);
  return value == 0 ? 0x1p-400 : std::min(std::max(power, least_normal), 0x1p200);
}

[[gnu::always_inline]] inline double reciprocal_of_power(double power) {
  return std::bit_cast<double>(0x7fe0'0000'0000'0000 - std::bit_cast<uint64_t>(power));
}

/// Rounds down to a multiple of a power of two.
[[gnu::always_inline]] inline double floored(double value, double unit) {
  return std::floor(value * reciprocal_of_power(unit)) * unit;
}

/// The lane from which a lane takes its part of B, by the modifier BLGP.
int source_by(uint32_t pattern, int lane) {
  const int group = static_cast<int>(pattern);
  return group == 0   ? lane
         : group < 3  ? lane % 32 + 32 * (group - 1)
         : group == 3 ? (lane + 16) % 64
                      : lane % 16 + 16 * (group - 4);
}

/// The rows of A or the columns of B, by term, then block, and then line.
struct Lines {
  /// With `places`, two bits for each item say which of its four terms it is, and the others are zero.
  Lines(const WholeWave& wave, const Shape& shape, Element element, std::span<const Register> words, Origin& origin,
        uint32_t pattern = 0, const PerWideLane<uint32_t>* places = nullptr)
      : width{shape.side * shape.blocks} {
    const double least_normal =
        std::array{0x1p-14, 0x1p-126, 0x1p-126, 0x1p-7, 0x1p-15, 1.0, 1.0, 1.0}[static_cast<int>(element)];
    std::array<PerWideLane<uint32_t>, 5> registers{};
    for (std::size_t word = 0; word < words.size(); ++word) {
      const PerWideLane<uint32_t> own = registers[word] = wave.read(words[word]);
      const WideMask spoilt = wave.undefined(words[word], origin);
      for (int lane = 0; lane < wide_lanes && (pattern != 0 || spoilt != 0); ++lane) {
        registers[word][lane] = own[source_by(pattern, lane)];
        undefined |= (spoilt >> source_by(pattern, lane) & 1) << lane % width;
      }
    }
    if (places != nullptr) {
      values.fill(0);
      scales.fill(scale_of(0, least_normal));
    }
    for (int lane = 0; lane < wide_lanes; ++lane)
      for (int item = 0; item < shape.items() / (places != nullptr ? 2 : 1); ++item) {
        const int term = places != nullptr ? item / 2 * 4 + static_cast<int>((*places)[lane] >> 2 * item & 3) : item;
        const int at = (lane / width * shape.items() + term) * width + lane % width;
        const int byte = item * shape.bytes();
        values[at] = value_of(element, (registers[byte / 4][lane] | uint64_t{registers[byte / 4 + 1][lane]} << 32) >>
                                           byte % 4 * 8);
        scales[at] = scale_of(values[at], least_normal);
      }
  }

  int width;
  std::array<double, most_factors> values, scales;
  WideMask undefined = 0; ///< By block and line.
};

/// Adds the products of one row of A with `Side` columns of B.
template <int Side>
class RowProduct {
public:
  using Row = std::array<double, Side>;

  RowProduct(const Shape& shape, const Lines& a, int row, const Lines& b, int first_column)
      : shape_{shape}, a_{a}, b_{b}, row_{row}, first_column_{first_column} {}

  void add_to(Row& sums) const {
    if (shape_.a >= Element::i8)
      return add_in_order(sums);
    const bool is_8_bits = shape_.bytes() == 1;
    const int step = std::min(16 / shape_.bytes(), shape_.terms);
    for (int first = 0; first < shape_.terms; first += step) {
      auto [part, scale] = fused_sum(first, first + step, is_8_bits ? 2 : 1);
      if (is_8_bits) { // the even and the odd terms are added apart
        const auto [odd, odd_scale] = fused_sum(first + 1, first + step, 2);
        for (int column = 0; column < Side; ++column) {
          scale[column] = std::max(scale[column], odd_scale[column]);
          part[column] = floored(part[column], scale[column] * 0x1p-24) + floored(odd[column], scale[column] * 0x1p-24);
        }
      }
      for (int column = 0; column < Side; ++column) {
        const double own_scale = scale_of(sums[column], 0x1p-126);
        const double top = std::max(scale[column], own_scale);
        const double kept = is_8_bits && own_scale < top * 0x1p-25 ? 0 : floored(sums[column], top * 0x1p-24);
        sums[column] = static_cast<float>(floored(part[column], top * 0x1p-31) + kept);
      }
    }
  }

private:
  void add_in_order(Row& sums) const {
    for (int term = 0; term < shape_.terms; ++term) {
      const double factor = a_.values[term * a_.width + row_];
      const double* const others = &b_.values[term * b_.width + first_column_];
      for (int column = 0; column < Side; ++column)
        sums[column] = shape_.a == Element::f32
                           ? std::fma(static_cast<float>(factor), static_cast<float>(others[column]),
                                      static_cast<float>(sums[column]))
                           : std::fma(factor, others[column], sums[column]);
    }
  }

  /// Returns the sums, and the scales to which they were aligned.
  [[nodiscard]] std::pair<Row, Row> fused_sum(int first, int end, int stride) const {
    Row scale{};
    Row per_unit;
    Row sum{};
    for (int term = first; term < end; term += stride)
      for (int column = 0; column < Side; ++column)
        scale[column] = std::max(scale[column], a_.scales[term * a_.width + row_] *
                                                    b_.scales[term * b_.width + first_column_ + column]);
    for (int column = 0; column < Side; ++column)
      per_unit[column] = reciprocal_of_power(scale[column] * 0x1p-24);
    for (int term = first; term < end; term += stride)
      for (int column = 0; column < Side; ++column)
        sum[column] += std::trunc(a_.values[term * a_.width + row_] *
                                  b_.values[term * b_.width + first_column_ + column] * per_unit[column]);
    for (int column = 0; column < Side; ++column)
      sum[column] *= scale[column] * 0x1p-24;
    return {sum, scale};
  }

  const Shape& shape_;
  const Lines& a_;
  const Lines& b_;
  int row_, first_column_;
};

/// The arguments are A, B, the sums, and three modifiers. The first two of those let blocks share one block's A.
/// The third moves B between lanes, or for `double` negates each of the three.
/// The sparse form has the places of A's items after the sums, and two modifiers that choose a set of those.
template <int Side>
void multiply(Wave& first, const Instruction& instruction, LaneMask /*lanes*/) {
  const WholeWave wave{first};
  const auto shape = tabulated<Shape>(instruction);
  const std::span<const Register> inputs = instruction.inputs;
  const std::span<const Register> addends =
      inputs.subspan(shape.words_of_a() + shape.factor_words(), instruction.outputs.size());
  const uint32_t sharing = shape.is_sparse ? 0 : wave.uniform(inputs.end()[-3]);
  const uint32_t shared_block = shape.is_sparse ? 0 : wave.uniform(inputs.end()[-2]);
  const uint32_t signs = shape.a == Element::f64 ? wave.uniform(inputs.back()) : 0;
  if (sharing > 4 || std::cmp_greater(1U << sharing, shape.blocks) || shared_block >= 1U << sharing ||
      (shape.a == Element::f64 && sharing != 0))
    wave.refuse(instruction, "an MFMA with those modifiers");
  Origin origin;
  PerWideLane<uint32_t> places{};
  if (shape.is_sparse) {
    const uint32_t first_bit =
        wave.uniform(inputs.end()[-2]) == 0 ? wave.uniform(inputs.back()) * shape.items() % 32 : 0;
    places = wave.read(inputs.end()[-3]);
    for (uint32_t& word : places)
      word >>= first_bit;
  }
  Lines a{wave, shape, shape.a, inputs.first(shape.words_of_a()), origin, 0, shape.is_sparse ? &places : nullptr};
  const Lines b{wave,    shape,
                shape.b, inputs.subspan(shape.words_of_a(), shape.factor_words()),
                origin,  shape.a == Element::f64 || shape.is_sparse ? 0 : wave.uniform(inputs.back()) % 8};
  if (std::popcount(signs % 4) == 1)
    for (double& value : std::span{a.values}.first(std::size_t{1} * shape.terms * a.width))
      value = -value;

  std::array<PerWideLane<uint32_t>, most_sums / wide_lanes> words;
  std::array<WideMask, most_sums / wide_lanes> undefined;
  for (std::size_t word = 0; word < addends.size(); ++word) {
    words[word] = wave.read(addends[word]);
    undefined[word] = wave.undefined(addends[word], origin);
  }
  for (int block = 0; block < shape.blocks; ++block)
    for (int row = 0; row < Side; ++row) {
      const auto [item, lane] = shape.place_of_row(block, row);
      const int line = static_cast<int>((block >> sharing << sharing) + shared_block) * Side + row;
      uint32_t* const low = &words[item * shape.sum_words()][lane];
      uint32_t* const high = &words[(item + 1) * shape.sum_words() - 1][lane];
      typename RowProduct<Side>::Row sums;
      for (int column = 0; column < Side; ++column)
        sums[column] = shape.a == Element::f64
                           ? std::bit_cast<double>(low[column] | uint64_t{high[column] ^ signs >> 2 << 31} << 32)
                       : shape.a == Element::i8 ? static_cast<double>(static_cast<int32_t>(low[column]))
                                                : static_cast<double>(std::bit_cast<float>(low[column]));
      RowProduct<Side>{shape, a, line, b, block * Side}.add_to(sums);
      for (int column = 0; column < Side; ++column)
        if (shape.a == Element::f64)
          std::tie(low[column], high[column]) =
              std::pair{std::bit_cast<uint64_t>(sums[column]), std::bit_cast<uint64_t>(sums[column]) >> 32};
        else
          low[column] = shape.a == Element::i8 ? static_cast<uint32_t>(static_cast<int64_t>(sums[column]))
                                               : std::bit_cast<uint32_t>(static_cast<float>(sums[column]));
      const WideMask columns =
          ((a.undefined >> line & 1) != 0 ? ~WideMask{0} : b.undefined >> block * Side) % (WideMask{1} << Side);
      for (int word = 0; word < shape.sum_words(); ++word)
        undefined[item * shape.sum_words() + word] |= columns << lane;
    }

  origin.is_computed = true;
  for (std::size_t word = 0; word < addends.size(); ++word) {
    wave.write(instruction.outputs[word], words[word]);
    for (WideMask lanes = undefined[word]; lanes != 0; lanes &= lanes - 1)
      wave.spoil(instruction.outputs[word], std::countr_zero(lanes), ~uint64_t{0}, origin);
  }
}

/// Takes the type at the start of a name such as `_fp8_bf8`, `f16` or `bf16_1k`.
std::optional<Element> take_element(std::string_view& rest) {
  rest.remove_prefix(rest.starts_with('_') ? 1 : 0);
  for (const auto& [element, name] : magic_enum::enum_entries<Element>())
    if (rest.starts_with(name))
      return rest.remove_prefix(name.size()), element;
  return std::nullopt;
}

} // namespace

bool decode_mfma(Decoder& decoder, const Intrinsic& intrinsic) {
  const std::string name{intrinsic.name};
  Shape shape{};
  shape.is_sparse = name.starts_with("smfmac_");
  int columns = 0;
  int length = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): two digits cannot overflow
  if (std::sscanf(name.c_str(), shape.is_sparse ? "smfmac_%*3c_%2dx%2dx%2d%n" : "mfma_%*3c_%2dx%2dx%2d%n", &shape.side,
                  &columns, &shape.terms, &length) != 3)
    return false;
  std::string_view rest = intrinsic.name.substr(length);
  const std::optional<Element> element = take_element(rest);
  if (!element || columns != shape.side || (columns != 4 && columns != 16 && columns != 32) || shape.terms > most_terms)
    return false;
  shape.a = *element;
  shape.b = take_element(rest).value_or(shape.a);
  const int results = static_cast<int>(intrinsic.outputs.size());
  shape.blocks = results / shape.sum_words() * wide_lanes / (shape.side * shape.side);
  Decoder::require(std::has_single_bit<unsigned>(shape.blocks) && shape.blocks * shape.side <= wide_lanes &&
                       std::has_single_bit<unsigned>(shape.terms) && shape.words_of_a() >= 1 &&
                       shape.words_of_a() <= 2 && shape.terms * shape.side * shape.blocks <= most_factors &&
                       results <= most_sums / wide_lanes && (shape.a == Element::f64 ? shape.side < 32 : results >= 4),
                   "gfx942 has no such shape");
  intrinsic.require_words(results, shape.words_of_a() + shape.factor_words() + results + 3);
  tabulate(emit_for_whole_wave(decoder,
                               shape.side == 4    ? multiply<4>
                               : shape.side == 16 ? multiply<16>
                                                  : multiply<32>,
                               intrinsic),
           shape);
  return true;
}

} // namespace weft::machine
