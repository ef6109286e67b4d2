// The random numbers of noisy runs. They are the same on every card and on the `Cpu`.
module;
#include <weft/attributes.hpp>
module weft.reference:noise_sources;
import weft.prelude.standard;
import :error_model;
import :result;

namespace weft {

/// The standard deviation of rounding to nearest, as a share of its worst case.
inline constexpr double rounding_deviation = 0.425;

/// SplitMix64's finaliser (Steele, Lea and Flood, 2014).
WEFT_INLINE std::uint64_t mixed(std::uint64_t key, std::uint64_t number) {
  std::uint64_t bits = key + (number + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ bits >> 30) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ bits >> 27) * 0x94d0'49bb'1331'11eb;
  return bits ^ bits >> 31;
}

/// The sum of four uniform values, with mean 0 and deviation 1.
WEFT_INLINE double nearly_normal(std::uint64_t bits) {
  const auto sum = static_cast<double>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
  return (sum - 2 * 0xffff) * (1.7320508075688772 / 0x1p16);
}

/// Rounds on a grid that differs from run to run. Equal values then err alike, as they do in a kernel.
class StretchedGrid {
public:
  /// For one key, each run takes its own sixteenth of the stretches from 1 to 2. At even distances, they would all
  /// round some values alike.
  WEFT_INLINE StretchedGrid(std::uint64_t key, int run)
      : stretch_{1 + (static_cast<double>((run + key) % detail::noisy_runs) +
                      static_cast<double>(mixed(~key, run) >> 32) * 0x1p-32) /
                         detail::noisy_runs} {}

  [[nodiscard]] WEFT_INLINE double rounded(double value, const detail::NumberGrid& grid) const {
    return grid.rounded(value * stretch_) / stretch_;
  }

private:
  double stretch_;
};

} // namespace weft
