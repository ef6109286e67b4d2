// The result of `compare`.
export module weft.compare:comparison;
import weft.prelude.standard;
import weft.algorithm;
import :evidence;
import :tolerance;

export namespace weft {

/// What `compare` measures over all compared elements. Errors and norms leave out NaN and infinity.
struct ErrorStatistics {
  static constexpr std::size_t ulp_buckets = 16;

  Index compared = 0;
  Index mismatches = 0;
  Index actual_nans = 0;
  Index expected_nans = 0;
  Index actual_infinities = 0;
  Index expected_infinities = 0;
  double largest_absolute_error = 0;
  double largest_relative_error = 0; ///< Where the expected value is not zero.
  double largest_expected = 0;
  double error_squares = 0;
  double expected_squares = 0;
  /// Bucket 0 counts a distance of 0 ULPs, bucket `k` those from `2^(k-1)` to `2^k - 1`, and the last all above.
  std::array<Index, ulp_buckets> ulp_histogram{};

  /// Returns `|actual - expected| / |expected|` in the 2-norm.
  [[nodiscard]] double relative_norm_error() const {
    return error_squares == 0 ? 0 : __builtin_sqrt(error_squares / expected_squares);
  }
};

/// An element that did not pass.
template <std::size_t Rank>
struct Mismatch {
  Extent<Rank> index;
  double actual = 0; ///< The real part, rounded. The report prints the value in full.
  double expected = 0;
  double error = 0; ///< Infinite if NaN or infinity is to blame.
};

/// The smallest box that holds every mismatch. Both corners are included.
template <std::size_t Rank>
struct BoundingBox {
  Extent<Rank> first;
  Extent<Rank> last;
};

} // namespace weft

namespace weft {

/// The counters of so many axes fill the shared memory of a block.
inline constexpr std::size_t max_compared_rank = 22;
inline constexpr std::size_t listed_mismatches = 8;
inline constexpr std::uint32_t axis_bins = 256;
inline constexpr std::uint32_t map_rows = 16;
inline constexpr std::uint32_t map_columns = 64;

/// Returns the shift that brings the indices of an axis below `bins`.
constexpr std::uint32_t bin_shift(Index length, std::uint32_t bins) {
  return std::bit_width(static_cast<std::uint64_t>(std::max<Index>(length - 1, 0)) / bins);
}

/// Where the mismatches lie along one axis.
struct AxisCounts {
  Index length = 0; ///< In the whole.
  Index begin = 0;  ///< The box that holds every shard so far.
  Index end = 0;
  Index first = std::numeric_limits<Index>::max();
  Index last = -1;
  Index bins[axis_bins]{};     ///< By `index >> bin_shift`.
  Index residues[axis_bins]{}; ///< By `index % axis_bins`.
  char name[32]{};
};

using ValueText = std::array<char, 56>;

struct ListedMismatch {
  Index position; ///< Flat, in the whole.
  double actual;
  double expected;
  double error;
  double allowed; ///< Zero if no error is, or if the rule is no distance.
  double share;   ///< Of the allowance.
  ValueText actual_text;
  ValueText expected_text;
};

/// The kinds of mismatches that are counted.
enum Tally : std::uint8_t { zero_tally, nearer_zero_tally, lower_tally, diagonal_tally, tally_count };

/// A precision that a kernel may have used without saying so.
enum class Hint : std::uint8_t {
  none,
  float32_output,
  float16_output,
  bfloat16_output,
  float16_input,
  tf32_input,
  bfloat16_input,
  hopper_fp8_accumulator,
  float16_accumulator,
  bfloat16_accumulator,
};

/// Returns whether a failure may be one of precision.
constexpr bool are_small_and_everywhere(const ErrorStatistics& all) {
  return all.mismatches >= std::max<Index>(all.compared / 50, 4) && 4 * all.error_squares < all.expected_squares &&
         all.actual_nans == all.expected_nans && all.actual_infinities == all.expected_infinities;
}

/// The elements of the shards so far. If they fill their box exactly once, so does the fingerprint.
struct Coverage {
  Index elements = 0;
  std::uint64_t fingerprint = 0;
};

/// What a `WholeTensor` is judged by, beside the statistics.
struct WholeCriteria {
  WholeTensor limits; ///< With a `mismatch_share`.
  double actual_squares = 0;
  Index mismatches_of_zeros = 0;
};

/// All of a comparison that does not depend on its rank.
struct ComparisonCore {
  ErrorStatistics statistics;
  detail::InlineVector<ListedMismatch, 2 * listed_mismatches> first;
  ListedMismatch worst{};    ///< By its absolute error,
  ListedMismatch furthest{}; ///< and by its share of the allowance.
  std::array<Index, tally_count> tallies{};
  std::array<std::uint64_t, map_rows> map{}; ///< A bit for each cell of the last two axes with a mismatch.
  double share_of_allowance = 0;             ///< The largest of any finite pair.
  bool allows_errors = false;
  bool zeros_would_fail = false;
  bool is_against_reference = false;
  bool may_be_tf32 = false; ///< The reference is of products of `float`.
  Hint hint = Hint::none;   ///< Under which it would pass.
  std::optional<WholeCriteria> whole;
  Evidence evidence;
  Coverage coverage;
  char note[600]{};         ///< The start of the reference's.
  char stray_writes[400]{}; ///< The start of the report of a side's guards.
};

/// Returns the coverage of the box that the axes hold.
[[nodiscard]] Coverage coverage_of(std::span<const AxisCounts> axes);

[[nodiscard]] bool is_passed(const ComparisonCore& core);
[[nodiscard]] bool is_conclusive(const ComparisonCore& core);
[[nodiscard]] double least_failing_scale(const ComparisonCore& core);

/// A named limit on the norm or the angle says itself how large the errors may be.
[[nodiscard]] bool limits_the_norm(const ComparisonCore& core);

struct ComparisonParts {
  ComparisonParts(const ComparisonCore& whole, std::span<const AxisCounts> along);

  const ComparisonCore& core;
  std::span<const AxisCounts> axes;
  std::vector<Index> shape;
};

/// Returns the index of a flat position.
[[nodiscard]] std::vector<Index> index_of(const ComparisonParts& parts, Index position);

/// Returns a line for each criterion on the whole tensor, and for each reason to fail that no single element gives.
[[nodiscard]] std::string judgement_text(const ComparisonParts& parts);

/// Returns "about 0.995 times the expected values", with the digits that it takes.
[[nodiscard]] std::string scale_text(const Evidence& evidence);

void merge_comparisons(ComparisonCore& core, std::span<AxisCounts> axes, const ComparisonCore& other,
                       std::span<const AxisCounts> other_axes);
std::string comparison_report(const ComparisonCore& core, std::span<const AxisCounts> axes);
std::string comparison_picture(const ComparisonCore& core, std::span<const AxisCounts> axes);

} // namespace weft

export namespace weft::detail {

/// The language in which a report spells an option.
enum class Language : std::uint8_t { cpp, python };
void set_report_language(Language language);

/// All that a comparison tells apart from indices. `Axes` holds an `AxisCounts` for each axis.
template <class Axes>
class ComparisonOf {
public:
  [[nodiscard]] bool passed() const { return is_passed(core_); }

  /// Returns false if it passed, but under a named tolerance that zeros would have passed for all or many of the
  /// values.
  [[nodiscard]] bool conclusive() const { return is_conclusive(core_); }

  [[nodiscard]] Index compared() const { return core_.statistics.compared; }
  [[nodiscard]] Index mismatches() const { return core_.statistics.mismatches; }
  [[nodiscard]] const ErrorStatistics& statistics() const { return core_.statistics; }

  /// Returns the largest finite error as a multiple of what its element is allowed. Above 1, that is a mismatch.
  [[nodiscard]] double share_of_allowance() const { return core_.share_of_allowance; }

  /// Returns how sharp the comparison was: about the least error in the scale of all values that would have failed.
  [[nodiscard]] double least_failing_scale() const { return weft::least_failing_scale(core_); }

  /// Returns the verdict in words: the errors, the first mismatches, and where and in what pattern they lie.
  [[nodiscard]] std::string report() const { return comparison_report(core_, axes_); }

  /// Returns an SVG of where the mismatches lie.
  [[nodiscard]] std::string picture() const { return comparison_picture(core_, axes_); }

  /// Adds the result of another shard of the same whole. It throws once it is certain that two shards overlap.
  void merge(const ComparisonOf& other) { merge_comparisons(core_, axes_, other.core_, other.axes_); }

protected:
  ComparisonCore core_;
  Axes axes_;
};

/// A `Comparison` of any rank.
struct DynamicComparison : ComparisonOf<std::vector<AxisCounts>> {
  using ComparisonOf::axes_, ComparisonOf::core_;
};

} // namespace weft::detail

export namespace weft {

/// Whether two tensors agree, and if not, where. It is trivially copyable, so it can be sent between processes.
template <std::size_t Rank>
class [[nodiscard]] Comparison : public detail::ComparisonOf<std::array<AxisCounts, Rank>> {
public:
  Comparison() = default;

  explicit Comparison(const detail::DynamicComparison& result) {
    this->core_ = result.core_;
    for (std::size_t axis = 0; axis < Rank; ++axis)
      this->axes_[axis] = result.axes_[axis];
  }

  /// Returns the first in index order.
  [[nodiscard]] std::optional<Extent<Rank>> first_mismatch() const {
    return this->core_.first.empty() ? std::nullopt : std::optional{listed(this->core_.first[0]).index};
  }

  /// Returns the first eight in index order.
  [[nodiscard]] std::vector<Mismatch<Rank>> first_mismatches() const {
    std::vector<Mismatch<Rank>> all;
    for (const ListedMismatch& mismatch : this->core_.first)
      all.push_back(listed(mismatch));
    return all;
  }

  /// Returns the first of those with the largest absolute error.
  [[nodiscard]] std::optional<Mismatch<Rank>> worst_mismatch() const {
    return this->core_.first.empty() ? std::nullopt : std::optional{listed(this->core_.worst)};
  }

  [[nodiscard]] std::optional<BoundingBox<Rank>> bounding_box() const {
    const BoundingBox<Rank> box{along_axes(&AxisCounts::first), along_axes(&AxisCounts::last)};
    return this->core_.first.empty() ? std::nullopt : std::optional{box};
  }

private:
  [[nodiscard]] Extent<Rank> along_axes(Index AxisCounts::* field) const {
    Extent<Rank> values;
    for (std::size_t axis = 0; axis < Rank; ++axis)
      values[axis] = this->axes_[axis].*field;
    return values;
  }

  [[nodiscard]] Mismatch<Rank> listed(const ListedMismatch& mismatch) const {
    return {NdIter{along_axes(&AxisCounts::length)}(mismatch.position), mismatch.actual, mismatch.expected,
            mismatch.error};
  }
};

} // namespace weft
