export module weft.algorithm:distributions;
import weft.prelude.standard;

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
