// How far the rounding errors of a right kernel can take a sum of products. docs/error-model.md derives each term, and
// gives the source of each constant.
module;
#include <weft/attributes.hpp>
export module weft.reference:error_model;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :precision;
import :sizes;

namespace weft {

/// How far a right kernel may be from a value.
struct ErrorBound {
  double total = 0;
  // What one unit roundoff of a coarser type would add at least. They let a report name the type that explains errors.
  double per_accumulator_unit = 0;
  double per_input_unit = 0;
  /// The part of `total` from rounding to nearest in a narrow type, which averages out over elements of unequal values.
  /// The rest may be the same for all elements.
  double scattered = 0;
  bool exceeds_double = false; ///< A partial sum may be past 2^53, where the reference's own integers are not exact.

  friend WEFT_INLINE constexpr ErrorBound operator*(double factor, const ErrorBound& bound) {
    return {times(factor, bound.total), times(factor, bound.per_accumulator_unit), times(factor, bound.per_input_unit),
            times(factor, bound.scattered), bound.exceeds_double};
  }
  friend WEFT_INLINE constexpr ErrorBound operator+(const ErrorBound& a, const ErrorBound& b) {
    return {plus(a.total, b.total), plus(a.per_accumulator_unit, b.per_accumulator_unit),
            plus(a.per_input_unit, b.per_input_unit), plus(a.scattered, b.scattered),
            a.exceeds_double || b.exceeds_double};
  }
};

struct alignas(16) ValueAndError {
  double value;
  double error;
};

/// What one pass over the terms of a sum finds.
struct SumOfProducts {
  double sum = 0;
  double squares = 0;
  double count = 0; ///< Of the terms that are not zero. The others cause no rounding.

  WEFT_INLINE void add(double product) {
    sum += product;
    squares = detail::fused(product, product, squares);
    count += product != 0 ? 1 : 0;
  }
  friend constexpr SumOfProducts operator+(const SumOfProducts& a, const SumOfProducts& b) {
    return {a.sum + b.sum, a.squares + b.squares, a.count + b.count};
  }
};

/// What a second pass finds: the bias of a sum, which is the part of its rounding errors that does not cancel.
///
/// A partial sum lies on the grid of its last place, so the error of adding a term depends on where that term lies
/// within a step of the grid, and on nothing else. Errors add up when terms agree in that phase: when they are equal,
/// take few values, or are too small to count. The phases are added as vectors, so no lucky one hides an agreement.
struct Biases {
  static constexpr bool takes_any_order = true;

  /// Triangle waves stand in for the cosine and the sine. Their magnitudes add up to 1.
  struct PhaseSum {
    double x = 0;
    double y = 0;

    /// The sine has the sign of `side`.
    WEFT_INLINE void add(double cosine, double side, double weight) {
      x = detail::fused(weight, cosine, x);
      y = detail::fused(weight, __builtin_copysign(1 - __builtin_fabs(cosine), side), y);
    }
    [[nodiscard]] WEFT_INLINE double length() const { return __builtin_fabs(x) + __builtin_fabs(y); }
  };

  double operand_shift = 0; ///< What rounding the operands changes the sum by.
  double truncation = 0;    ///< The most that cutting each term to the grid does.
  double inexact_terms = 0; ///< Those that truncation can change at all.
  PhaseSum phases[2];       ///< Partial sums spend most of their time on the last grid and on the one before.
};

/// Finds the `Biases` of one sum.
struct SecondPass {
  double grid = 0;          ///< The last place of the partial sums, or 0 if their drift is not measured.
  double coarsest_grid = 0; ///< Terms on it lose nothing to truncation, in any order. 0 if they are not counted.
  double splitter = 0;      ///< Rounds an operand to the kernel's input type, unless it is 0.
  bool truncates = false;
  double per_grid = grid > 0 ? inverse_of_power(grid) : 0;
  double per_coarsest_grid = inverse_of_power(coarsest_grid);

  WEFT_INLINE void add(Biases& biases, double a, double b) const {
    const double product = a * b;
    const double size = __builtin_fabs(product);
    const auto at_most = [&](double limit) { return __builtin_copysign(size < limit ? size : limit, product); };
    if (splitter > 0 || truncates) [[unlikely]] {
      if (splitter > 0)
        biases.operand_shift += rounded(a, splitter) * rounded(b, splitter) - product;
      if (truncates) {
        const double steps = product * per_coarsest_grid;
        biases.truncation += at_most(grid);
        biases.inexact_terms += steps != __builtin_rint(steps) ? 1 : 0;
      }
    }
    // These count only for a sum that rounds to nearest on a known grid, but asking would cost a GPU more.
    constexpr double shifter = 0x1p52; // its sum with a number is whole
    const double phase = detail::fused(size, per_grid, shifter - detail::fused(size, per_grid, shifter));
    const double cosine = detail::fused(-4.0, __builtin_fabs(phase), 1);
    biases.phases[0].add(cosine, phase, at_most(grid / 2));
    biases.phases[1].add(detail::fused(2.0, __builtin_fabs(cosine), -1), phase * cosine, at_most(grid / 4));
  }

  /// Returns the biases as far as the sum of the terms' signs tells them, or nothing if they must be measured. Only the
  /// terms by which one sign outnumbers the other can lean one way. Truncation takes a last place from each of those.
  /// Rounding to nearest takes half of one at most, which is too blunt only if they are many and count for more than
  /// that.
  [[nodiscard]] WEFT_INLINE std::optional<Biases> by_signs(const SumOfProducts& terms, double signs,
                                                           int last_bit) const {
    constexpr double most_by_chance = 5;
    Biases biases;
    if (grid == 0 || terms.squares == 0)
      return biases;
    const double usual_term = rough_root(terms.squares / terms.count);
    const double leaning =
        std::min(terms.count, std::max(__builtin_fabs(signs), __builtin_fabs(terms.sum) / usual_term));
    if (!truncates && usual_term > grid / 2 && leaning * leaning > most_by_chance * most_by_chance * terms.count)
      return std::nullopt;
    biases.truncation = leaning * std::min(usual_term, grid);
    biases.inexact_terms = last_bit >= exponent_of(coarsest_grid) ? 0 : terms.count;
    biases.phases[0].x = leaning * std::min(usual_term, grid / 2);
    return biases;
  }

  /// Adding a multiple of a power of two pushes the digits that are to go out of the `double`.
  [[nodiscard]] WEFT_INLINE static double rounded(double value, double splitter) {
    const double shifter = power_of_two_below(value) * splitter;
    return (value + shifter) - shifter;
  }
};

/// Whether a kernel for the operation may use matrix units.
enum class Hardware : std::uint8_t { matrix_units, plain_arithmetic };

/// The actual tensor for which the operands' own type gives tighter bounds than `float` does.
enum class OwnPrecision : std::uint8_t { none, integers, doubles };

/// The rounding errors of a kernel of some `Precision`.
struct ErrorModel {
  // The standard deviations allowed for independent roundings, with room for partial sums that stray further than
  // usual. The first is for the size of the terms, and the second for that of their sum.
  static constexpr double term_confidence = 6;
  static constexpr double sum_confidence = 4;
  static constexpr double operand_confidence = 3;
  // The biases, in unit roundoffs for each addition. While a sum grows evenly, the power of two below it averages at
  // most 3/8 of its final value.
  static constexpr double equal_terms_drift = 0.4;    ///< Of the sum: half a last place, when equal terms round alike.
  static constexpr double truncated_sum_drift = 0.75; ///< Of the sum: a whole last place.
  /// The same of a random walk, which averages 0.53 of its scale.
  static constexpr double truncated_stray_drift = 1.05;
  static constexpr double matrix_unit_drift = 0.25; ///< Of the partial sums: a last place for every eight terms.
  /// Unless a `block` is named, a kernel adds at most so many terms in a row. More could lose over 0.3% in `float`.
  static constexpr double longest_chain = 1 << 17;

  /// `operands` are the types of those that the kernel sums or multiplies.
  ErrorModel(const Precision& precision, std::span<const OperandType> operands, Hardware units);
  ErrorModel(const Precision& precision, std::initializer_list<OperandType> operands, Hardware units);

  double input = 0;        ///< The unit roundoff of the input type.
  double input_normal = 0; ///< Its least normal value,
  double input_floor = 0;  ///< and its largest absolute error below that.
  double operand = 0;      ///< The sum of the unit roundoff over the operands that the kernel must round.
  double operand_bias = 0; ///< The most that rounding them can change a product by, as a share of it.
  double splitter = 0;     ///< Not 0 if a `SecondPass` should measure that change instead.
  double finest_operands = 0;
  int input_digits = 0; ///< Of the operands as the kernel takes them.

  double accumulator = 0;
  Rounding rounding = Rounding::nearest; ///< `unspecified` stands for a matrix unit.
  double terms_per_step = 1;
  double block = 0;

  double output = 0;
  double underflow = 0; ///< The largest absolute error around zero.
  DataType output_type = DataType::float32;
  DataType kept_type = DataType::float32; ///< In which a kernel may hand the result to a later step.
  bool is_output_named = false;
  bool truncates_input = false;
  bool truncates_output = false;
  /// What `ErrorBound::scattered` holds may be common to the results of one row, but is known to differ between rows.
  bool scatters_between_rows = false;
  Hardware hardware;
  OwnPrecision own = OwnPrecision::none;

  [[nodiscard]] bool may_use_matrix_units() const { return hardware == Hardware::matrix_units; }

  /// Returns the share of an error that averages out, if it comes from rounding to the input type. That is known only
  /// for bfloat, where no other error is near it, and nothing underflows.
  [[nodiscard]] WEFT_INLINE double scattered_share(double agreement) const {
    return input == 0x1p-8 && !truncates_input && accumulator <= 0x1p-24 ? 1 - agreement : 0;
  }

  /// Returns the model for terms that the kernel computes itself, and so does not round to its input type.
  [[nodiscard]] WEFT_INLINE ErrorModel for_own_terms() const {
    ErrorModel model = *this;
    model.operand = model.operand_bias = model.splitter = model.finest_operands = 0;
    return model;
  }

  /// Returns how many roundings follow one another in a sum of `count` terms.
  [[nodiscard]] WEFT_INLINE double chain(double terms) const {
    if (block > 0)
      return std::min(terms, block + __builtin_ceil(terms / block));
    return std::min(terms, longest_chain + terms * (1 / longest_chain));
  }

  /// Returns the error of a sum whose terms may all be equal.
  [[nodiscard]] WEFT_INLINE ErrorBound of(const SumOfProducts& terms) const {
    const auto [scaled, factor] = within_range(terms);
    return factor * with_biases(scaled, most_drift(scaled), operand_bias * __builtin_fabs(scaled.sum));
  }

  [[nodiscard]] WEFT_INLINE bool knows_each_rounding() const { return rounding != Rounding::unspecified && block == 0; }

  /// Returns whether a second pass can give a tighter bound.
  [[nodiscard]] WEFT_INLINE bool has_second_pass() const { return knows_each_rounding() || splitter > 0; }

  /// The same for a sum of so many terms. A short one in `float` can lean by less than its other errors.
  [[nodiscard]] bool gains_by_second_pass(Index terms) const {
    constexpr Index short_sum = 96;
    return has_second_pass() &&
           (terms > short_sum || splitter > 0 || rounding != Rounding::nearest || accumulator > 0x1p-24);
  }

  [[nodiscard]] WEFT_INLINE SecondPass second_pass(const SumOfProducts& terms) const {
    const double grid = 2 * accumulator * power_of_two_below_root(terms.squares + terms.sum * terms.sum);
    if (!knows_each_rounding() || terms.count > longest_chain || !(grid > 0x1p-1000 && grid < 0x1p1000))
      return {.splitter = splitter};
    const bool truncates = rounding == Rounding::toward_zero;
    const double coarsest_grid = 2 * accumulator * power_of_two_below_root(terms.count * terms.squares);
    return {grid, truncates && operand == 0 ? coarsest_grid : 0, splitter, truncates};
  }

  /// Returns the error of a sum after its `second_pass`.
  [[nodiscard]] WEFT_INLINE ErrorBound of(const SumOfProducts& terms, const Biases& biases) const {
    if (within_range(terms).factor != 1)
      return of(terms);
    const SecondPass pass = second_pass(terms);
    const double drift = pass.grid == 0   ? most_drift(terms)
                         : pass.truncates ? __builtin_fabs(biases.truncation) + step_drift(terms)
                                          : std::max(biases.phases[0].length(), biases.phases[1].length());
    const double bias = splitter > 0
                            ? std::max(2 * __builtin_fabs(biases.operand_shift) - operand_scatter(terms) * operand, 0.0)
                            : operand_bias * __builtin_fabs(terms.sum);
    ErrorBound bound = with_biases(terms, drift, bias);
    if (pass.coarsest_grid > 0)
      bound.total = std::min(bound.total, biases.inexact_terms * pass.coarsest_grid);
    return bound;
  }

  /// Returns the largest relative error of one operation in the accumulator's type.
  [[nodiscard]] WEFT_INLINE double one_rounding() const {
    return rounding == Rounding::toward_zero ? 2 * accumulator : accumulator;
  }

  /// Cuts an error to what the operation's range allows. The errors of `double` are scaled from these, so stay whole.
  [[nodiscard]] WEFT_INLINE double at_most(double error, double most) const {
    return error > most && own != OwnPrecision::doubles ? most : error;
  }

private:
  struct ScaledSum {
    SumOfProducts terms;
    double factor;
  };

  /// The squares of terms near the ends of `double` overflow or vanish. Then the sum is scaled, and is taken to have
  /// cancelled to no less than a millionth of its terms.
  WEFT_INLINE static ScaledSum within_range(const SumOfProducts& terms) {
    const double size = terms.squares + terms.sum * terms.sum;
    if ((size > 0x1p-900 && size < 0x1p900) || terms.sum == 0) [[likely]]
      return {terms, 1};
    const double factor = size > 1 ? 0x1p600 : 0x1p-600;
    const double sum = terms.sum * (size > 1 ? 0x1p-600 : 0x1p600);
    return {{sum, 0x1p40 * sum * sum, terms.count}, factor};
  }

  /// Their typical size.
  WEFT_INLINE static double partial_sums(const SumOfProducts& terms) {
    return rough_root(terms.squares + terms.sum * terms.sum);
  }

  WEFT_INLINE static double operand_scatter(const SumOfProducts& terms) {
    return rough_root(std::min(operand_confidence * operand_confidence, terms.count) * terms.squares);
  }

  /// From truncating the sum after each step.
  [[nodiscard]] WEFT_INLINE double step_drift(const SumOfProducts& terms) const {
    return __builtin_ceil(chain(terms.count) / terms_per_step) * accumulator *
           (truncated_sum_drift * __builtin_fabs(terms.sum) + truncated_stray_drift * rough_root(terms.squares));
  }

  [[nodiscard]] WEFT_INLINE double most_drift(const SumOfProducts& terms) const {
    const double each = chain(terms.count) * accumulator;
    const double if_equal = each * equal_terms_drift * __builtin_fabs(terms.sum);
    if (rounding == Rounding::toward_zero)
      return 2 * if_equal + step_drift(terms);
    return rounding == Rounding::nearest ? if_equal
                                         : std::max(if_equal, each * matrix_unit_drift * partial_sums(terms));
  }

  /// Adds the independent roundings to the biases of the sum and of the operands.
  [[nodiscard]] WEFT_INLINE ErrorBound with_biases(const SumOfProducts& terms, double drift, double bias) const {
    const double scatter = rough_root(chain(terms.count) * (term_confidence * term_confidence * terms.squares +
                                                            sum_confidence * sum_confidence * terms.sum * terms.sum));
    return {accumulator * scatter + drift + operand * operand_scatter(terms) + bias, scatter,
            finest_operands * operand_scatter(terms), truncates_input ? 0 : operand * operand_scatter(terms),
            terms.count * terms.squares >= 0x1p106};
  }
};

} // namespace weft

export namespace weft::detail {

/// The values of a number format, as far as rounding is concerned. Those of an integer type are the whole numbers.
struct NumberGrid {
  int digits = 64;
  double unit = 0;    ///< The largest relative error of rounding to nearest,
  double normal = 0;  ///< down to this value.
  double floor = 0.5; ///< The largest absolute error below it.
  /// From here on, a value rounds to infinity.
  double overflow = std::numeric_limits<double>::infinity();

  /// Returns the distance between the values around this one.
  [[nodiscard]] WEFT_INLINE double step_at(double value) const {
    return 2 * std::max(unit * power_of_two_below(value), floor);
  }

  /// Rounds to nearest, as if the range had no end.
  [[nodiscard]] WEFT_INLINE double rounded(double value) const {
    const double shifter = 0x1.8p52 * step_at(value); // the last place of its sum with the value is one step
    return digits != 53 && __builtin_fabs(value) < shifter / 4 && shifter < 0x1p1023 ? (value + shifter) - shifter
                                                                                     : value;
  }
};

[[nodiscard]] NumberGrid grid_of(const NumberFormat& format);

} // namespace weft::detail
