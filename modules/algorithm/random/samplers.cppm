// Each distribution becomes a sampler: a map from one Philox block to the values of a few neighbouring positions.
// Stored seeds depend on every detail here, so none of it may ever change (docs/algorithm.md).
module;
#include <weft/attributes.hpp>
export module weft.algorithm:samplers;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

export namespace weft {

/// Names a sequence of random values. Each `sequence` of one `value` is independent of the others.
struct Seed {
  std::uint64_t value = 0;
  std::uint64_t sequence = 0;
};

/// Uniform on `[low, high)`, also after rounding to the element type.
struct Uniform {
  double low = 0;
  double high = 1;
};

/// An integer element takes the nearest value that it has.
struct Normal {
  double mean = 0;
  double deviation = 1;
};

/// Each integer from `min` to `max`, both included, equally often. The element type must hold them all exactly.
struct UniformInteger {
  std::int64_t min = 0;
  std::int64_t max = 1;
};

/// 1 with the given probability, else 0.
struct Bernoulli {
  double probability = 0.5;
};

/// Ordinary values, from -1 to 1 for a float and any for an integer, with a share replaced by
/// zeros, subnormals, the extremes and, if `non_finite`, infinities and NaN.
struct EdgeValues {
  double share = 0.25;
  bool non_finite = true;
};

/// What `fill_random` draws from. The list may grow.
template <class T>
concept Distribution = std::same_as<T, Uniform> || std::same_as<T, Normal> || std::same_as<T, UniformInteger> ||
                       std::same_as<T, Bernoulli> || std::same_as<T, EdgeValues>;

} // namespace weft

namespace weft {

using RandomWords = std::array<std::uint32_t, 4>;

/// The top byte of the counter numbers the retries of a rejected draw.
WEFT_INLINE RandomWords draw(Seed seed, std::uint64_t block, std::uint32_t attempt = 0) {
  return philox4x32({static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(block >> 32) | attempt << 24,
                     static_cast<std::uint32_t>(seed.sequence), static_cast<std::uint32_t>(seed.sequence >> 32)},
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

constexpr std::uint64_t probability_threshold(const char* what, double probability) {
  check(probability >= 0 && probability <= 1, "fill_random: the {} {} is not between 0 and 1", what, probability);
  return static_cast<std::uint64_t>(probability * 0x1p32);
}

template <class T>
struct UniformRealSampler {
  using Real = RealFor<T>;
  static constexpr std::size_t per_block = 16 / sizeof(Real);
  Real low;
  Real half_range; // the whole may overflow
  Real least;
  Real most;

  explicit UniformRealSampler(const Uniform& range)
      : low{static_cast<Real>(range.low)},
        half_range{static_cast<Real>(detail::fused(range.high, 0.5, range.low / -2))} {
    const double largest = detail::widen(std::numeric_limits<T>::max());
    check(range.low < range.high && range.low >= -largest && range.high <= largest,
          "fill_random: [{}, {}) is empty or reaches past the element type's largest value, {}", range.low, range.high,
          largest);
    const auto stepped = [](T value, std::uint64_t steps) {
      return detail::widen(detail::from_ordinal<T>(detail::ordinal(value) + steps));
    };
    const T first = convert<T>(range.low);
    const T last = convert<T>(range.high);
    least = stepped(first, detail::widen(first) < range.low ? 1 : 0);
    most = stepped(last, detail::widen(last) < range.high ? 0 : -1);
    check(least <= most, "fill_random: the element type has no value in [{}, {})", range.low, range.high);
  }

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, T* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place) {
      const Real unit = unit_interval<Real>(word_at<WordFor<T>>(words, place));
      const Real value = detail::fused(unit, half_range, detail::fused(unit, half_range, low));
      values[place] = convert<T>(clamped(value));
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
template <class T>
struct NormalSampler {
  using Real = RealFor<T>;
  using Word = WordFor<T>;
  static constexpr std::size_t per_block = 16 / sizeof(Real);
  Real mean;
  Real deviation;

  explicit NormalSampler(const Normal& normal)
      : mean{static_cast<Real>(normal.mean)}, deviation{static_cast<Real>(normal.deviation)} {
    check(__builtin_isfinite(mean) && __builtin_isfinite(deviation) && deviation >= 0,
          "fill_random: there is no normal distribution of mean {} and deviation {}", normal.mean, normal.deviation);
  }

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, T* values) const {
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
      values[pair] = rounded(scale * ((turn & 1) != 0 ? -sine : cosine));
      values[pair + 1] = rounded(scale * ((turn & 1) != 0 ? cosine : sine));
    }
  }

  [[nodiscard]] WEFT_INLINE T rounded(Real standard) const {
    const Real value = detail::fused(standard, deviation, mean);
    return convert<T>(std::integral<T> ? __builtin_elementwise_rint(value) : value);
  }
};

/// Lemire's method, with rejection, so that no value is favoured.
template <class T>
struct IntegerSampler {
  static constexpr std::size_t per_block = 2;
  std::int64_t min;
  std::uint64_t count; // 0 stands for 2^64
  std::uint64_t rejected_below;

  explicit IntegerSampler(const UniformInteger& range)
      : min{range.min}, count{static_cast<std::uint64_t>(range.max) - static_cast<std::uint64_t>(range.min) + 1},
        rejected_below{count == 0 ? 0 : (0 - count) % count} {
    using Limits = std::numeric_limits<T>;
    bool fits = false;
    if constexpr (std::integral<T>)
      fits = !std::cmp_less(range.min, +Limits::min()) && !std::cmp_greater(range.max, +Limits::max());
    else
      fits = range.min >= -(Index{1} << Limits::digits) && range.max <= Index{1} << Limits::digits;
    check(range.min <= range.max && fits, "fill_random: the element type does not hold every integer from {} to {}",
          range.min, range.max);
  }

  explicit IntegerSampler(const Uniform& range)
      : IntegerSampler{UniformInteger{convert<Index>(__builtin_ceil(range.low)),
                                      checked_add(convert<Index>(__builtin_ceil(range.high)), -1)}} {}

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, T* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place) {
      auto word = word_at<std::uint64_t>(words, place);
      for (std::uint32_t attempt = 1; word * count < rejected_below; ++attempt)
        word = word_at<std::uint64_t>(draw(seed, block, attempt), place);
      const std::uint64_t above_min = count == 0 ? word : static_cast<std::uint64_t>(__uint128_t{word} * count >> 64);
      values[place] = convert<T>(static_cast<std::int64_t>(static_cast<std::uint64_t>(min) + above_min));
    }
  }
};

template <class T>
struct BernoulliSampler {
  static constexpr std::size_t per_block = 4;
  std::uint64_t threshold;

  explicit BernoulliSampler(const Bernoulli& bernoulli)
      : threshold{probability_threshold("probability", bernoulli.probability)} {}

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, T* values) const {
    const RandomWords words = draw(seed, block);
    for (std::size_t place = 0; place < per_block; ++place)
      values[place] = convert<T>(words[place] < threshold ? 1 : 0);
  }
};

template <class T>
struct EdgeSampler {
  static constexpr std::size_t per_block = 1;
  std::uint64_t threshold;
  detail::InlineVector<T, 12> edges;

  explicit EdgeSampler(const EdgeValues& mix) : threshold{probability_threshold("share", mix.share)} {
    using Limits = std::numeric_limits<T>;
    for (const T edge : {T(0), Limits::max(), Limits::lowest()})
      edges.push_back(edge);
    if constexpr (std::integral<T>) {
      for (const T edge : {T(1), T(-1)})
        edges.push_back(edge);
    } else {
      for (const T edge : {T(-0.0), Limits::denorm_min(), T(-Limits::denorm_min()), Limits::min(), T(-Limits::min())})
        edges.push_back(edge);
      if (mix.non_finite)
        edges.push_back(Limits::quiet_NaN());
      if (mix.non_finite && Limits::has_infinity)
        for (const T edge : {Limits::infinity(), T(-Limits::infinity())})
          edges.push_back(edge);
    }
  }

  WEFT_INLINE void operator()(Seed seed, std::uint64_t block, T* values) const {
    const RandomWords words = draw(seed, block);
    const auto bits = word_at<std::uint64_t>(words, 1);
    if (words[0] < threshold)
      *values = edges[detail::multiply_high(words[1], static_cast<std::uint32_t>(edges.size()))];
    else if constexpr (std::integral<T>)
      *values = static_cast<T>(std::same_as<T, bool> ? bits & 1 : bits);
    else
      *values = convert<T>(detail::fused(unit_interval<double>(bits), 2, -1));
  }
};

template <class T, Distribution D>
auto sampler_for(const D& distribution) {
  if constexpr (std::same_as<D, Normal>)
    return NormalSampler<T>{distribution};
  else if constexpr (std::same_as<D, Bernoulli>)
    return BernoulliSampler<T>{distribution};
  else if constexpr (std::same_as<D, EdgeValues>)
    return EdgeSampler<T>{distribution};
  else if constexpr (std::same_as<D, UniformInteger> || std::integral<T>)
    return IntegerSampler<T>{distribution};
  else
    return UniformRealSampler<T>{distribution};
}

} // namespace weft
