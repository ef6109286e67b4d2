// What a comparison knows beyond its single elements.
//
// That every element is within its allowance proves little in two cases. The allowance may be so wide that a wrong
// kernel would pass, and then the real errors must be small. Or all errors may lie on one side, each within its bound,
// which rounding does not do. Both are properties of large parts of a tensor, so a sample of it shows them.
// docs/error-model.md gives the reasons for the constants.
export module weft.compare:evidence;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

/// Beyond this share of the values, errors are not small. A scale error of 10% is past it, even beside the rounding of
/// 16 bits.
inline constexpr double small_error = 0.08;

/// So much of a tensor is a large part. One head of eight is, and the first row of a short sequence is not.
inline constexpr double large_part = 1.0 / 12;

/// The sum of all errors in one direction, and the range that rounding can give it.
struct CommonError {
  double sum = 0;
  double least = 0;
  double most = 0;

  [[nodiscard]] bool is_explained() const { return sum >= least && sum <= most; }
};

/// Neighbouring elements whose errors are not small.
struct DoubtfulStretch {
  Index position = 0; ///< Flat, in the whole.
  Index length = 0;
  double error_share = 0; ///< Of the values.
  bool is_all_zero = false;
};

/// Each count and sum stands for the whole tensor, so those of shards add up.
struct Evidence {
  double elements = 0; ///< Whose expected values are not zero.
  double values = 0;   ///< The sum of their magnitudes.

  double doubtful = 0; ///< The elements in stretches whose errors are not small,
  double excused = 0;  ///< and in those where only a named absolute tolerance makes them so.
  DoubtfulStretch worst;
  Index first_doubtful = std::numeric_limits<Index>::max();
  Index last_doubtful = -1;
  bool has_lost_stretch = false; ///< However small a part it is, its errors are as large as the tensor's usual values.

  CommonError scale;           ///< Away from zero.
  CommonError shift;           ///< Upward.
  bool is_scaled_alike = true; ///< One factor explains much of the errors.

  bool has_nonzero_output = false;
  bool is_tolerance_absolute = false; ///< The caller has named an error that is small whatever the values are.
  double rounding = 0;                ///< The share of a value,
  double granted = 0;                 ///< and the distance, that count as no error.
  double noise = 0;                   ///< An expected value up to this is zero, but for rounding.
  double least_failing_scale = std::numeric_limits<double>::infinity(); ///< By a single element.
};

void add_evidence(Evidence& total, const Evidence& part);

} // namespace weft
