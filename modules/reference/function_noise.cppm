// Bounds for a function that another library evaluates, one operation at a time and in `double`.
//
// That library's binding runs the function once exactly, and then once for each `NoisyRun`, which rounds each result
// about as a kernel might. A `FunctionResult` makes a reference of how those runs differ. docs/error-model.md has the
// source of each constant.
export module weft.reference:function_noise;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :noise;
import :precision;
import :result;

export namespace weft::detail {

/// If noise can flip a branch, so many more runs with louder noise find the jumps. They come in opposite pairs.
inline constexpr int loud_runs = 32;

enum class Summing : std::uint8_t {
  none,
  terms,    ///< It adds in `float` or finer.
  products, ///< It may use matrix units.
  atomics,  ///< It rounds to its own type at each addition.
};

/// What is known of the factors of a product.
enum class Factors : std::uint8_t {
  any,
  exact_in_16_bits, ///< No kernel need round them.
  /// In 16 bits, with no scale for a kernel to fold into one. Only the sums of parts of the terms may be rounded.
  never_scaled,
  of_8_bits, ///< The H100's units add those with fewer digits.
};

struct NoisyOperation {
  DataType type; ///< That the function gives its result.
  Summing summing = Summing::none;
  double terms = 1; ///< In each sum.
  Factors factors = Factors::any;
};

/// Its calls take packed doubles, and do not wait. `key` tells the operations of a function apart.
class NoisyRun {
public:
  /// The runs from `noisy_runs` on are loud. `narrowest` is the type of 16 bits or more with the fewest digits.
  NoisyRun(std::uint64_t seed, int run, DataType narrowest, const Precision& precision);

  /// Returns a constant as a kernel might hold it, if that has worked it out in `float`.
  [[nodiscard]] double constant(double value) const;

  /// Returns how many spreads each sum has. One that truncates also drifts, as far as its terms have one sign.
  [[nodiscard]] int spreads_per_sum(const NoisyOperation& operation) const;

  /// Finds the standard deviation that the roundings within each sum cause, from the sum of the squares of its terms.
  /// `terms` may be null, or count each sum's. The spreads serve for every run.
  void find_spreads(DynamicExecutor executor, const NoisyOperation& operation, std::span<const double> sums,
                    const double* squares, const double* terms, Deviation* spreads) const;

  /// `spreads` is null unless the operation sums.
  void round(DynamicExecutor executor, std::uint64_t key, const NoisyOperation& operation, std::span<double> values,
             const Deviation* spreads) const;

  /// Changes each value by a noise of its own, of about so many roundings to the type.
  void disturb(DynamicExecutor executor, std::uint64_t key, DataType type, double roundings,
               std::span<double> values) const;

private:
  [[nodiscard]] double term_unit(const NoisyOperation& operation) const;
  [[nodiscard]] double lean_of(const NoisyOperation& operation) const;

  std::uint64_t seed_;
  int run_;
  int draw_;    ///< The two runs of a loud pair share it.
  double gain_; ///< Its sign alternates from run to run.
  DataType narrowest_;
  Precision precision_;
};

class FunctionResult {
public:
  /// `type` is that which the function gives it.
  FunctionResult(DynamicExecutor executor, const DynamicView& exact, DataType type, const Precision& precision);

  /// The values are packed doubles.
  void add_run(DynamicExecutor executor, int run, const DynamicView& values);

  /// The loud runs count only if there is a note, which says what has flipped. It may be called once.
  [[nodiscard]] SharedReference finish(DynamicExecutor executor, std::string note);

private:
  std::shared_ptr<DynamicReference> draft_;
  bool is_discrete_;                 ///< Each of its errors is a jump.
  std::optional<NoisyResult> noisy_; ///< It takes its room after the first run, which needs the most.
};

} // namespace weft::detail
