// The result of `compare`.
export module weft.testing:comparison;
import weft.prelude.standard;
import weft.algorithm;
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

/// A type that a kernel may have used in some place without saying so.
struct CoarserPrecision {
  enum Place : std::uint8_t { output, input, accumulator };
  Place place;
  DataType type;
};

/// Those of a place come together, the finest first.
inline constexpr CoarserPrecision coarser_precisions[] = {
    {CoarserPrecision::output, DataType::float32},      {CoarserPrecision::output, DataType::float16},
    {CoarserPrecision::output, DataType::bfloat16},     {CoarserPrecision::input, DataType::float16},
    {CoarserPrecision::input, DataType::bfloat16},      {CoarserPrecision::input, DataType::float8_e4m3},
    {CoarserPrecision::accumulator, DataType::float16}, {CoarserPrecision::accumulator, DataType::bfloat16}};

/// Returns whether a failure looks like one of precision.
constexpr bool are_small_and_everywhere(const ErrorStatistics& all) {
  return all.mismatches >= std::max<Index>(all.compared / 50, 4) && 4 * all.error_squares < all.expected_squares &&
         all.actual_nans == all.expected_nans && all.actual_infinities == all.expected_infinities;
}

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
  bool has_elements = false;        ///< Even if a mask hides them all.
  std::uint8_t explanations = 0xff; ///< A bit for each of the `coarser_precisions` under which it would pass.
  std::optional<WholeCriteria> whole;
};

constexpr void add_statistics(ErrorStatistics& total, const ErrorStatistics& part) {
  total.compared += part.compared;
  total.mismatches += part.mismatches;
  total.actual_nans += part.actual_nans;
  total.expected_nans += part.expected_nans;
  total.actual_infinities += part.actual_infinities;
  total.expected_infinities += part.expected_infinities;
  total.largest_absolute_error = std::max(total.largest_absolute_error, part.largest_absolute_error);
  total.largest_relative_error = std::max(total.largest_relative_error, part.largest_relative_error);
  total.largest_expected = std::max(total.largest_expected, part.largest_expected);
  total.error_squares += part.error_squares;
  total.expected_squares += part.expected_squares;
  for (std::size_t bucket = 0; bucket < ErrorStatistics::ulp_buckets; ++bucket)
    total.ulp_histogram[bucket] += part.ulp_histogram[bucket];
}

[[nodiscard]] bool is_passed(const ComparisonCore& core);
[[nodiscard]] bool is_conclusive(const ComparisonCore& core);

/// Returns a line for each criterion on the whole tensor.
[[nodiscard]] std::string whole_tensor_text(const ComparisonCore& core);

struct ComparisonParts {
  const ComparisonCore& core;
  std::span<const Index> shape;
  std::span<const AxisCounts> axes;
};

void merge_comparisons(ComparisonCore& core, std::span<const Index> shape, std::span<AxisCounts> axes,
                       const ComparisonParts& other);
std::string comparison_report(const ComparisonParts& parts);
std::string comparison_picture(const ComparisonParts& parts);

struct ComparisonAccess;

} // namespace weft

export namespace weft {

/// Whether two tensors agree, and if not, where. It is trivially copyable, so it can be sent between processes.
template <std::size_t Rank>
class [[nodiscard]] Comparison {
public:
  [[nodiscard]] bool passed() const { return is_passed(core_); }

  /// Returns false if it passed, but an output of zeros would have too, although the expected values are not all zero.
  [[nodiscard]] bool conclusive() const { return is_conclusive(core_); }

  [[nodiscard]] Index compared() const { return core_.statistics.compared; }
  [[nodiscard]] Index mismatches() const { return core_.statistics.mismatches; }
  [[nodiscard]] const ErrorStatistics& statistics() const { return core_.statistics; }

  /// Returns the largest finite error as a multiple of what its element is allowed. Above 1, that is a mismatch.
  [[nodiscard]] double share_of_allowance() const { return core_.share_of_allowance; }

  /// Returns the first in index order.
  [[nodiscard]] std::optional<Extent<Rank>> first_mismatch() const {
    return mismatches() == 0 ? std::nullopt : std::optional{listed(core_.first[0]).index};
  }

  /// Returns the first eight in index order.
  [[nodiscard]] std::vector<Mismatch<Rank>> first_mismatches() const {
    std::vector<Mismatch<Rank>> all;
    for (const ListedMismatch& mismatch : core_.first)
      all.push_back(listed(mismatch));
    return all;
  }

  /// Returns the first of those with the largest absolute error.
  [[nodiscard]] std::optional<Mismatch<Rank>> worst_mismatch() const {
    return mismatches() == 0 ? std::nullopt : std::optional{listed(core_.worst)};
  }

  [[nodiscard]] std::optional<BoundingBox<Rank>> bounding_box() const {
    BoundingBox<Rank> box;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      box.first[axis] = axes_[axis].first;
      box.last[axis] = axes_[axis].last;
    }
    return mismatches() == 0 ? std::nullopt : std::optional{box};
  }

  /// Returns the verdict in words: the errors, the first mismatches, and where and in what pattern they lie.
  [[nodiscard]] std::string report() const { return comparison_report(parts()); }

  /// Returns an SVG of where the mismatches lie.
  [[nodiscard]] std::string picture() const { return comparison_picture(parts()); }

  /// Adds the result of another shard of the same whole.
  void merge(const Comparison& other) { merge_comparisons(core_, {shape_.data(), Rank}, {axes_, Rank}, other.parts()); }

private:
  friend ComparisonAccess;

  [[nodiscard]] ComparisonParts parts() const { return {core_, {shape_.data(), Rank}, {axes_, Rank}}; }
  [[nodiscard]] Mismatch<Rank> listed(const ListedMismatch& mismatch) const {
    return {NdIter{shape_}(mismatch.position), mismatch.actual, mismatch.expected, mismatch.error};
  }

  Extent<Rank> shape_;
  ComparisonCore core_;
  AxisCounts axes_[Rank > 0 ? Rank : 1];
};

} // namespace weft

namespace weft {

struct ComparisonAccess {
  static auto& shape(auto& comparison) { return comparison.shape_; }
  static ComparisonCore& core(auto& comparison) { return comparison.core_; }
  static AxisCounts* axes(auto& comparison) { return comparison.axes_; }
};

} // namespace weft
