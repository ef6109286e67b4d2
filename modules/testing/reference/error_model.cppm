module;
#include <weft/attributes.hpp>
export module weft.testing:error_model;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :precision;
import :tolerance;

namespace weft {

/// How far a right kernel may be from a value.
struct ErrorBound {
  double total = 0;
  // What one unit roundoff of a coarser type would add at least. They let a report name the type that explains errors.
  double per_accumulator_unit = 0;
  double per_input_unit = 0;

  friend constexpr ErrorBound operator*(double factor, const ErrorBound& bound) {
    return {factor * bound.total, factor * bound.per_accumulator_unit, factor * bound.per_input_unit};
  }
  friend constexpr ErrorBound operator+(const ErrorBound& a, const ErrorBound& b) {
    return {a.total + b.total, a.per_accumulator_unit + b.per_accumulator_unit, a.per_input_unit + b.per_input_unit};
  }
};

/// What one pass over the terms of a sum finds.
struct SumOfProducts {
  double sum = 0;
  double squares = 0;
  Index count = 0; ///< Of the terms that are not zero. The others cause no rounding.

  WEFT_INLINE void add_uncounted(double product) {
    sum += product;
    squares = detail::fused(product, product, squares);
  }
  WEFT_INLINE void add(double product) {
    add_uncounted(product);
    count += product != 0 ? 1 : 0;
  }
};

WEFT_INLINE double power_of_two_below(double value) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & 0x7ff0'0000'0000'0000);
}

/// A second pass, which measures the rounding errors that do not cancel.
///
/// A partial sum lies on the grid of its last place, so the error of adding a term depends on where that term lies
/// within a step of the grid, and on nothing else. Errors add up when terms agree in that phase: when they are equal,
/// take few values, or are too small to count. The phases are added as vectors, so no lucky one hides an agreement.
class SystematicErrors {
public:
  /// `splitter` rounds an operand to the kernel's input type.
  WEFT_INLINE SystematicErrors(double grid, double splitter) : grid_{grid}, per_grid_{1 / grid}, splitter_{splitter} {}

  WEFT_INLINE void add(double a, double b) {
    const double product = a * b;
    const double size = __builtin_fabs(product);
    operand_shift_ += rounded(a) * rounded(b) - product;
    truncation_ += __builtin_copysign(std::min(size, grid_), product);
    phases_[0].add(size * per_grid_, __builtin_copysign(std::min(size, grid_ / 2), product));
    phases_[1].add(size * per_grid_ * 2, __builtin_copysign(std::min(size, grid_ / 4), product));
  }

  [[nodiscard]] WEFT_INLINE double from_operands() const { return __builtin_fabs(operand_shift_); }
  [[nodiscard]] WEFT_INLINE double when_truncating() const { return __builtin_fabs(truncation_); }

  /// Partial sums spend most of their time on the last grid and on the one before.
  [[nodiscard]] WEFT_INLINE double when_rounding() const { return std::max(phases_[0].length(), phases_[1].length()); }

private:
  /// Triangle waves stand in for the cosine and the sine. Their magnitudes add up to 1.
  struct PhaseSum {
    double x = 0;
    double y = 0;

    WEFT_INLINE static double wave(double turns) { return 1 - 4 * __builtin_fabs(turns - __builtin_rint(turns)); }
    WEFT_INLINE void add(double turns, double weight) {
      x += weight * wave(turns);
      y += weight * wave(turns - 0.25);
    }
    [[nodiscard]] WEFT_INLINE double length() const { return __builtin_fabs(x) + __builtin_fabs(y); }
  };

  /// Adding a multiple of a power of two pushes the digits that are to go out of the `double`.
  [[nodiscard]] WEFT_INLINE double rounded(double value) const {

#pragma clang fp reassociate(off)
    const double shifter = power_of_two_below(value) * splitter_;
    return (value + shifter) - shifter;
  }

  double grid_;
  double per_grid_;
  double splitter_;
  double operand_shift_ = 0;
  double truncation_ = 0;
  PhaseSum phases_[2];
};

/// Whether a kernel for the operation may use matrix units.
enum class Hardware : std::uint8_t { matrix_units, plain_arithmetic };

/// The actual tensor for which the operands' own type gives tighter bounds than `float` does.
enum class OwnPrecision : std::uint8_t { none, integers, doubles };

/// The rounding errors of a kernel of some `Precision`. docs/references.md derives each term.
struct ErrorModel {
  // The standard deviations allowed for independent roundings, with room for partial sums that stray further than
  // usual. The first is for the size of the terms, and the second for that of their sum.
  static constexpr double term_confidence = 6;
  static constexpr double sum_confidence = 4;
  static constexpr double operand_confidence = 3;
  // The errors that lean one way, in unit roundoffs for each term.
  static constexpr double equal_terms_drift = 0.4;  ///< Of the sum, when equal terms round alike.
  static constexpr double matrix_unit_drift = 0.25; ///< Of the partial sums.
  static constexpr double truncated_sum_drift = 0.75;
  static constexpr double truncated_stray_drift = 1.05;

  /// `operands` are the types of those that the kernel sums or multiplies.
  ErrorModel(const Precision& precision, std::initializer_list<OperandType> operands, Hardware hardware);

  double input = 0;        ///< The unit roundoff of the input type.
  double input_normal = 0; ///< Its least normal value,
  double input_floor = 0;  ///< and its largest absolute error below that.
  double operand = 0;      ///< The sum of the unit roundoff over the operands that the kernel must round.
  double operand_lean = 0; ///< The most that rounding them can change a product by, as a share of it.
  double splitter = 0;     ///< Not 0 if `SystematicErrors` should measure that change instead.
  double finest_operands = 0;
  int input_digits = 0; ///< Of the operands as the kernel takes them.

  double accumulator = 0;
  Rounding rounding = Rounding::nearest; ///< `unspecified` stands for a matrix unit.
  double terms_per_step = 1;
  double block = 0;

  double output = 0;
  double underflow = 0; ///< The largest absolute error around zero.
  DataType output_type = DataType::float32;
  OwnPrecision own = OwnPrecision::none;

  /// Returns the model for terms that the kernel computes itself, and so does not round to its input type.
  [[nodiscard]] WEFT_INLINE ErrorModel for_own_terms() const {
    ErrorModel model = *this;
    model.operand = model.operand_lean = model.splitter = model.finest_operands = 0;
    return model;
  }

  /// Returns how many roundings follow one another in a sum of `count` terms.
  [[nodiscard]] WEFT_INLINE double chain(Index count) const {
    const auto terms = static_cast<double>(count);
    return block > 0 ? std::min(terms, block + __builtin_ceil(terms / block)) : terms;
  }

  /// Returns the error of a sum whose terms may all be equal.
  [[nodiscard]] WEFT_INLINE ErrorBound of(const SumOfProducts& terms) const {
    return with_leans(terms, most_drift(terms), operand_lean * __builtin_fabs(terms.sum));
  }

  /// The same, but tighter where a second pass pays: `each_term(add)` calls `add(a, b)` for each product again.
  [[nodiscard]] WEFT_INLINE ErrorBound of(const SumOfProducts& terms, const auto& each_term) const {
    const double grid = 2 * accumulator * power_of_two_below(partial_sums(terms));
    const bool measures_drift = rounding != Rounding::unspecified && block == 0 && grid > 0x1p-1000 && grid < 0x1p1000;
    if (!measures_drift && splitter == 0)
      return of(terms);
    SystematicErrors errors{measures_drift ? grid : 1, splitter};
    // Terms on the grid of the largest partial sum that there can be lose nothing, in any order.
    const double coarsest_grid =
        2 * accumulator * power_of_two_below(__builtin_sqrt(static_cast<double>(terms.count) * terms.squares));
    const bool counts_inexact = measures_drift && rounding == Rounding::toward_zero && operand == 0;
    const double per_coarsest_grid = 1 / coarsest_grid;
    double inexact = 0;
    each_term([&](double a, double b) {
      errors.add(a, b);
      const double steps = a * b * per_coarsest_grid;
      inexact += steps != __builtin_rint(steps) ? 1 : 0;
    });
    const double measured =
        rounding == Rounding::nearest ? errors.when_rounding() : errors.when_truncating() + step_drift(terms);
    const double lean = splitter > 0 ? std::max(2 * errors.from_operands() - operand_scatter(terms) * operand, 0.0)
                                     : operand_lean * __builtin_fabs(terms.sum);
    ErrorBound bound = with_leans(terms, measures_drift ? measured : most_drift(terms), lean);
    if (counts_inexact)
      bound.total = std::min(bound.total, inexact * coarsest_grid);
    return bound;
  }

  /// Adds the rounding to the output type.
  [[nodiscard]] WEFT_INLINE double stored(double value, double error) const {
    return error + output * (__builtin_fabs(value) + error) + underflow;
  }

private:
  /// Their typical size.
  WEFT_INLINE static double partial_sums(const SumOfProducts& terms) {
    return __builtin_sqrt(terms.squares + terms.sum * terms.sum);
  }

  WEFT_INLINE static double operand_scatter(const SumOfProducts& terms) {
    return std::min(+operand_confidence, __builtin_sqrt(static_cast<double>(terms.count))) *
           __builtin_sqrt(terms.squares);
  }

  /// From truncating the sum after each step.
  [[nodiscard]] WEFT_INLINE double step_drift(const SumOfProducts& terms) const {
    return __builtin_ceil(chain(terms.count) / terms_per_step) * accumulator *
           (truncated_sum_drift * __builtin_fabs(terms.sum) + truncated_stray_drift * __builtin_sqrt(terms.squares));
  }

  [[nodiscard]] WEFT_INLINE double most_drift(const SumOfProducts& terms) const {
    const double each = chain(terms.count) * accumulator;
    const double if_equal = each * equal_terms_drift * __builtin_fabs(terms.sum);
    if (rounding == Rounding::toward_zero)
      return 2 * if_equal + step_drift(terms);
    return rounding == Rounding::nearest ? if_equal
                                         : std::max(if_equal, each * matrix_unit_drift * partial_sums(terms));
  }

  /// Adds the independent roundings to those of the sum and of the operands that lean one way.
  [[nodiscard]] WEFT_INLINE ErrorBound with_leans(const SumOfProducts& terms, double drift, double lean) const {
    const double scatter =
        __builtin_sqrt(chain(terms.count) * (term_confidence * term_confidence * terms.squares +
                                             sum_confidence * sum_confidence * terms.sum * terms.sum));
    return {accumulator * scatter + drift + operand * operand_scatter(terms) + lean, scatter,
            finest_operands * operand_scatter(terms)};
  }
};

/// A sum with its error.
struct BoundedSum {
  SumOfProducts terms;
  ErrorBound error;
};

/// Sums the products that `each_term(add)` passes to `add(a, b)`.
WEFT_INLINE BoundedSum bounded_sum(const ErrorModel& model, const auto& each_term) {
  SumOfProducts terms;
  each_term([&](double a, double b) { terms.add(a * b); });
  return {terms, model.of(terms, each_term)};
}

/// Returns what rounding to one type costs, if the bounds allow only for a finer one.
Tolerance further_rounding(DataType stored, DataType allowed_for);

} // namespace weft
