// Each distribution becomes a sampler: a map from one Philox block to the values of a few neighbouring positions.
// Stored seeds depend on every detail here, so none of it may ever change (docs/algorithm.md).
module;
#include <weft/attributes.hpp>
export module weft.algorithm:samplers;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :distributions;

namespace weft {

using RandomWords = std::array<std::uint32_t, 4>;

/// The top byte of the counter numbers the retries of a rejected draw.
WEFT_INLINE RandomWords draw(Seed seed, std::uint64_t block, std::uint32_t attempt = 0) {
  return detail::philox4x32({static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(block >> 32) | attempt << 24,
                             static_cast<std::uint32_t>(seed.sequence),
                             static_cast<std::uint32_t>(seed.sequence >> 32)},
                            {static_cast<std::uint32_t>(seed.value), static_cast<std::uint32_t>(seed.value >> 32)});
}

template <class Word>
constexpr Word word_at(const RandomWords& words, std::size_t place) {
  if constexpr (sizeof(Word) == 4)
    return words[place];
  else
    return std::uint64_t{words[2 * place + 1]} << 32 | words[2 * place];
}

/// The type in which a value for a `T` is computed, and the random bits that it takes.
template <class T>
using RealFor = std::conditional_t<sizeof(T) == 8, double, float>;
template <class T>
using WordFor = detail::UnsignedOfSize<sizeof(RealFor<T>)>;

template <std::floating_point Real>
constexpr Real unit_interval(WordFor<Real> word) {
  constexpr int digits = std::numeric_limits<Real>::digits;
  return static_cast<Real>(word >> (8 * sizeof word - digits)) * (1 / static_cast<Real>(std::uint64_t{1} << digits));
}

/// An element that a sampler has already encoded, in the low bits.
enum class ElementBits : std::uint64_t {};

template <detail::BuiltInNumber T>
constexpr ElementBits bits_of(T element) {
  return ElementBits{std::bit_cast<detail::UnsignedOfSize<sizeof(T)>>(element)};
}

/// Returns the element for a sampler's value. An integer takes the nearest to a real one.
template <detail::BuiltInNumber T, class Value>
WEFT_INLINE T element_for(Value value) {
  if constexpr (std::same_as<Value, ElementBits>)
    return std::bit_cast<T>(static_cast<detail::UnsignedOfSize<sizeof(T)>>(value));
  else if constexpr (std::same_as<T, Float8E8M0>)
    return T{value, Overflow::saturate};
  else if constexpr (std::floating_point<Value> && IntegerNumber<T>)
    return convert<T>(__builtin_elementwise_rint(value));
  else
    return convert<T>(value);
}

struct ValueRange {
  double least;
  double most;
};

/// Returns the extreme values that a float type has in the range. Throws if it has none.
ValueRange values_within(const Uniform& range, DataType type);

template <std::floating_point Real>
struct UniformRealSampler {
  using Value = Real;
  static constexpr std::size_t per_block = 16 / sizeof(Real);
  Real low;
  Real half_range; // the whole may overflow
  Real least;
  Real most;

  UniformRealSampler(const Uniform& range, DataType type) {
    const ValueRange values = values_within(range, type);
    low = static_cast<Real>(range.low);
    half_range = static_cast<Real>(detail::fused(range.high, 0.5, range.low / -2));
    least = static_cast<Real>(values.least);
    most = static_cast<Real>(values.most);
  }

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, Value* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place) {
      const Real unit = unit_interval<Real>(word_at<WordFor<Real>>(words, place));
      const Real value = detail::fused(unit, half_range, detail::fused(unit, half_range, low));
      values[place] = clamped(value);
    }
  }

  [[nodiscard]] WEFT_INLINE Real clamped(Real value) const {
    if constexpr (std::same_as<Real, float>) // a GPU has these instructions only for float
      return __builtin_elementwise_minimum(__builtin_elementwise_maximum(value, least), most);
    else
      return value < least ? least : value > most ? most : value;
  }
};

/// Box and Muller's method.
template <std::floating_point Real>
struct NormalSampler {
  using Value = Real;
  using Word = WordFor<Real>;
  static constexpr std::size_t per_block = 16 / sizeof(Real);
  Real mean;
  Real deviation;

  NormalSampler(const Normal& normal, DataType /*type*/)
      : mean{static_cast<Real>(normal.mean)}, deviation{static_cast<Real>(normal.deviation)} {
    check(__builtin_isfinite(mean) && __builtin_isfinite(deviation) && deviation >= 0,
          "fill_random: there is no normal distribution of mean {} and deviation {}", normal.mean, normal.deviation);
  }

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, Value* values) const {
    constexpr int bits = 8 * sizeof(Word);
    constexpr Real step = sizeof(Word) == 4 ? 0x1p-32 : 0x1p-64;
    const RandomWords words = draw(seed, block);
    for (std::size_t pair = 0; pair < per_block; pair += 2) {
      const Real unit = detail::fused(static_cast<Real>(word_at<Word>(words, pair)), step, step / 2);
      const Real radius = detail::moderate_root(-2 * detail::portable_log(unit));

      // The top bits place the angle in a quarter turn, and the lowest two choose the quarter.
      const Word turn = word_at<Word>(words, pair + 1);
      const auto within = static_cast<Real>(static_cast<std::make_signed_t<Word>>(turn) >> 2);
      const auto [sine, cosine] = detail::portable_sine_and_cosine(
          within * static_cast<Real>(1.5707963267948966 / static_cast<double>(Word{1} << (bits - 2))));
      const Real scale = (turn & 2) != 0 ? -radius : radius;
      values[pair] = scaled(scale * ((turn & 1) != 0 ? -sine : cosine));
      values[pair + 1] = scaled(scale * ((turn & 1) != 0 ? cosine : sine));
    }
  }

  [[nodiscard]] WEFT_INLINE Real scaled(Real standard) const { return detail::fused(standard, deviation, mean); }
};

/// Lemire's method, with rejection, so that no value is favoured.
struct IntegerSampler {
  using Value = std::int64_t;
  static constexpr std::size_t per_block = 2;
  std::int64_t min;
  std::uint64_t count; // 0 stands for 2^64
  std::uint64_t rejected_below;

  IntegerSampler(std::int64_t least, std::uint64_t values);
  IntegerSampler(const UniformInteger& range, DataType type);
  IntegerSampler(const Uniform& range, DataType type);

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, Value* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place) {
      auto word = word_at<std::uint64_t>(words, place);
      for (std::uint32_t attempt = 1; word * count < rejected_below; ++attempt)
        word = word_at<std::uint64_t>(draw(seed, block, attempt), place);
      const std::uint64_t above_min = count == 0 ? word : static_cast<std::uint64_t>(__uint128_t{word} * count >> 64);
      values[place] = static_cast<std::int64_t>(static_cast<std::uint64_t>(min) + above_min);
    }
  }
};

struct BernoulliSampler {
  using Value = ElementBits;
  static constexpr std::size_t per_block = 4;
  std::uint64_t threshold;
  ElementBits one{};

  BernoulliSampler(const Bernoulli& bernoulli, DataType type);

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, Value* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place)
      values[place] = words[place] < threshold ? one : ElementBits{};
  }
};

struct EdgeSampler {
  using Value = ElementBits;
  static constexpr std::size_t per_block = 1;
  std::uint64_t threshold;
  DataType type;
  detail::InlineVector<ElementBits, 12> edges;

  EdgeSampler(const EdgeValues& mix, DataType element_type);

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, Value* values) const {
    const RandomWords words = draw(seed, block);
    *values = ordinary(word_at<std::uint64_t>(words, 1));
    if (words[0] < threshold)
      *values = edges[detail::multiply_high(words[1], static_cast<std::uint32_t>(edges.size()))];
  }

  [[nodiscard]] WEFT_INLINE ElementBits ordinary(std::uint64_t bits) const {
    ElementBits element{type == DataType::boolean ? bits & 1 : bits};
    const double real = detail::fused(unit_interval<double>(bits), 2, -1);
    if (type == DataType::float32) [[likely]]
      return bits_of(static_cast<float>(real));
    detail::visit_data_type(type, [&]<class T>(T) WEFT_INLINED {
      if constexpr (std::same_as<T, Float8E8M0>)
        element = bits_of(element_for<T>(__builtin_fabs(real)));
      else if constexpr (FloatNumber<T>)
        element = bits_of(convert<T>(real));
      else if constexpr (detail::is_small_integer<T>)
        element = bits_of(T{bits});
    });
    return element;
  }
};

/// The sampler of a distribution for elements of the real type `T`.
template <class T, Distribution D>
using SamplerFor = std::conditional_t<
    std::same_as<D, Normal>, NormalSampler<RealFor<T>>,
    std::conditional_t<std::same_as<D, Bernoulli>, BernoulliSampler,
                       std::conditional_t<std::same_as<D, EdgeValues>, EdgeSampler,
                                          std::conditional_t<std::same_as<D, UniformInteger> || IntegerNumber<T>,
                                                             IntegerSampler, UniformRealSampler<RealFor<T>>>>>>;

} // namespace weft
