// Arithmetic that keeps, beside each value, how far a right kernel may be from it.
module;
#include <weft/attributes.hpp>
module weft.reference:inexact;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :line_sums;
import :lines;
import :sizes;

namespace weft {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

WEFT_INLINE double size(double value) { return __builtin_fabs(value); }

struct Inexact {
  double value = 0;
  double carried = 0;   ///< The error that does not come from the accumulator's type.
  double roundings = 0; ///< The rest, in units of one rounding to that type.
  double inputs = 0;    ///< What one unit roundoff of a coarser input type would add.
  double scattered = 0; ///< The part of `carried` that averages out. See `ErrorBound`.

  WEFT_INLINE static Inexact from(double value, const ErrorBound& error, const ErrorModel& model) {
    const double roundings =
        std::min(error.per_accumulator_unit, model.accumulator > 0 ? error.total / model.one_rounding() : 0);
    return {value, error.total - roundings * model.one_rounding(), roundings, error.per_input_unit};
  }

  [[nodiscard]] WEFT_INLINE double error(const ErrorModel& model) const {
    return plus_product(carried, roundings, model.one_rounding());
  }
  [[nodiscard]] WEFT_INLINE ErrorBound bound(const ErrorModel& model) const {
    return {error(model), roundings, inputs, scattered};
  }

  /// Returns a function of this value that has such a slope here, and so many roundings of its own.
  [[nodiscard]] WEFT_INLINE Inexact through(double result, double slope, double own_roundings) const {
    const auto sloped = [slope](double error) WEFT_INLINED {
      return slope == 0 ? 0 : times(slope, error); // the error may be infinite
    };
    return {result, sloped(carried), plus(sloped(roundings), own_roundings), sloped(inputs), sloped(scattered)};
  }

  /// Allows for a kernel that keeps this value in its input type.
  [[nodiscard]] WEFT_INLINE Inexact or_rounded(const ErrorModel& model) const {
    const double most = plus(size(value), carried);
    return {value, plus(carried, std::max(model.input * most, std::min(model.input_floor, most))), roundings,
            plus(inputs, size(value)), plus_product(scattered, model.truncates_input ? 0 : model.input, most)};
  }

  friend WEFT_INLINE Inexact operator-(const Inexact& a) {
    return {-a.value, a.carried, a.roundings, a.inputs, a.scattered};
  }
  friend WEFT_INLINE Inexact operator+(const Inexact& a, const Inexact& b) {
    const double sum = a.value + b.value;
    return {sum, plus(a.carried, b.carried), plus(plus(a.roundings, b.roundings), size(sum)), plus(a.inputs, b.inputs),
            plus(a.scattered, b.scattered)};
  }
  friend WEFT_INLINE Inexact operator-(const Inexact& a, const Inexact& b) { return a + -b; }
  friend WEFT_INLINE Inexact operator*(const Inexact& a, const Inexact& b) {
    const double x = size(a.value);
    const double y = size(b.value);
    const double product = a.value * b.value;
    return {product, plus_product(times(y, a.carried), plus(x, a.carried), b.carried),
            plus_product(plus_product(size(product), y, a.roundings), x, b.roundings),
            plus_product(times(y, a.inputs), x, b.inputs), plus_product(times(y, a.scattered), x, b.scattered)};
  }
  /// The kernel rounds the constant too.
  friend WEFT_INLINE Inexact operator*(double constant, const Inexact& a) {
    return a.through(constant * a.value, size(constant), 2 * size(constant * a.value));
  }
  friend WEFT_INLINE Inexact operator+(double constant, const Inexact& a) { return Inexact{constant} + a; }
};

// The functions allow for a GPU's fast forms, whose errors grow with the exponent. A large error in the argument
// reaches where the function is steeper.

WEFT_INLINE Inexact exponential(const Inexact& x) {
  const double power = detail::portable_exp(x.value);
  return x.through(power, power == 0 ? 0 : plus_product(power, power, x.carried),
                   power == 0 ? 0 : power * detail::fused(2.0, size(x.value), 4));
}

WEFT_INLINE Inexact sigmoid(const Inexact& x) {
  const double power = detail::portable_exp(-size(x.value));
  const double upper = 1 / (1 + power);
  const double value = x.value < 0 ? power * upper : upper;
  const double slope = power * upper * upper;
  Inexact result = x.through(value, plus_product(slope, slope, x.carried),
                             detail::fused(8.0, value, slope == 0 ? 0 : 2 * size(x.value) * slope));
  result.carried = plus(result.carried, value < 0x1p-125 ? value : 0); // its denominator overflows a float
  return result;
}

WEFT_INLINE Inexact hyperbolic_tangent(const Inexact& x) {
  const double power = detail::portable_exp(-2 * size(x.value));
  const double value = (1 - power) / (1 + power);
  return x.through(__builtin_copysign(value, x.value), (1 - value * value) * plus_product(1, 2, x.carried), 8);
}

/// Kernels for narrow types take the hardware's approximate hyperbolic tangent.
WEFT_INLINE bool takes_hardware_tangent(const ErrorModel& model) { return model.input >= 0x1p-11; }

/// Returns the share by which that may be off.
inline double hardware_tangent_error(const ErrorModel& model) { return takes_hardware_tangent(model) ? 0x1p-11 : 0; }

/// How the errors of its terms reach a sum. They are taken as independent, but for two patterns that they may all
/// share: an error in proportion to each factor, and the same shift of each factor.
struct Carried {
  double bias = 0;
  double squares = 0;

  [[nodiscard]] WEFT_INLINE double total(Index terms) const {
    const double scatter = rough_root(squares);
    return std::min(rough_root(static_cast<double>(terms)) * scatter, bias + ErrorModel::operand_confidence * scatter);
  }
};

/// A product in a sum, with the errors that its factors bring along.
struct SumTerm {
  double a;
  double b = 1;
  double a_error = 0;
  double b_error = 0;
};

struct TermSums {
  SumOfProducts products;
  double shifted = 0;
  double scaled = 0;
  double error_squares = 0;

  WEFT_INLINE void add(const SumTerm& term) {
    products.add(term.a * term.b);
    if (term.a_error == 0 && term.b_error == 0)
      return;
    const double error = term.a_error * (size(term.b) + term.b_error) + size(term.a) * term.b_error;
    shifted += term.a_error * term.b + term.a * term.b_error;
    scaled += __builtin_copysign(error, term.a * term.b);
    error_squares += error * error;
  }

  /// Adds the errors that at most so many terms bring along to that of summing them.
  [[nodiscard]] WEFT_INLINE ErrorBound with_carried(const ErrorBound& error, Index terms) const {
    if (error_squares == 0)
      return error;
    return error + ErrorBound{Carried{std::max(size(shifted), size(scaled)), error_squares}.total(terms)};
  }
};

struct BoundedSum {
  SumOfProducts terms;
  ErrorBound error;

  [[nodiscard]] WEFT_INLINE Inexact inexact(const ErrorModel& model) const {
    return Inexact::from(terms.sum, error, model);
  }
};

/// Makes a visitor that gives terms into one that calls `use(sum, term)`.
template <class Visit>
WEFT_INLINE auto with_use(const Visit& visit, const auto& use) {
  if constexpr (requires { visit.visit; })
    return visit.with(with_use(visit.visit, use));
  else
    return [visit, use](auto& sum, auto... cell) WEFT_INLINED { [[clang::always_inline]] use(sum, visit(cell...)); };
}

enum class Passes : std::uint8_t { one, two };

/// Sums the `SumTerm`s that `along(line)(at)` gives, and calls `finish(line, sum)` with each `BoundedSum`. A second
/// pass makes the bounds of long sums tighter.
template <Passes Count, std::invocable<Index> Along, std::invocable<Index, const BoundedSum&> Finish>
void bounded_sums(DynamicExecutor executor, const Lines& lines, const ErrorModel& model, const Along& along,
                  const Finish& finish) {
  const bool goes_on = Count == Passes::two && model.gains_by_second_pass(lines.length);
  const Scratch<BoundedSum> first{executor, goes_on ? lines.count : 0};
  sum_lines<TermSums>(
      executor, lines,
      [along](Index line) {
        return with_use(along(line), [](TermSums& sums, const SumTerm& term) WEFT_INLINED { sums.add(term); });
      },
      [=, to = first.data(), length = lines.length](Index line, const TermSums& sums) {
        const BoundedSum sum{sums.products,
                             sums.with_carried(goes_on ? ErrorBound{} : model.of(sums.products), length)};
        [[clang::always_inline]] goes_on ? void(to[line] = sum) : finish(line, sum);
      });
  if constexpr (Count == Passes::two)
    if (goes_on)
      sum_lines<Biases>(
          executor, lines,
          [sums = first.data(), model, along](Index line) {
            return with_use(along(line),
                            [pass = model.second_pass(sums[line].terms)](Biases& biases, const SumTerm& term)
                                WEFT_INLINED { pass.add(biases, term.a, term.b); });
          },
          [sums = first.data(), model, finish](Index line, const Biases& biases) {
            [[clang::always_inline]] finish(line,
                                            {sums[line].terms, sums[line].error + model.of(sums[line].terms, biases)});
          });
}

/// The same, and returns the sums.
template <Passes Count, std::invocable<Index> Along>
Scratch<BoundedSum> bounded_sums(DynamicExecutor executor, const Lines& lines, const ErrorModel& model,
                                 const Along& along) {
  const Scratch<BoundedSum> results{executor, lines.count};
  bounded_sums<Count>(executor, lines, model, along,
                      [to = results.data()](Index line, const BoundedSum& sum) { to[line] = sum; });
  return results;
}

} // namespace weft
