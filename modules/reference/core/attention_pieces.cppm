// Attention is computed in pieces, so that its memory stays linear in the length. A slice is one head of `k` in one
// sequence. Its rows are its queries, each once for every head of `q` that shares it.
module;
#include <weft/attributes.hpp>
module weft.reference:attention_pieces;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :attention;
import :error_model;
import :inexact;
import :inputs;
import :lines;
import :panels;
import :products;
import :sizes;

namespace weft {

struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] constexpr Index count() const { return end - begin; }
  [[nodiscard]] constexpr bool has(Index at) const { return at >= begin && at < end; }
};

/// Where a sequence lies in a tensor.
struct Placed {
  Index batch; ///< Along the first axis. With pages, its first entry in the list of all.
  Index first;
  Index length;
};

struct Sequence {
  Placed queries;
  Placed keys;
  Index own_key; ///< Of query 0.
  Index before;  ///< How many keys a query sees before its own,
  Index after;   ///< and after it.

  /// Returns the keys that these queries see between them.
  [[nodiscard]] constexpr Range seen_by(Range asking) const {
    asking.end = std::min(asking.end, queries.length);
    const Range seen{std::max<Index>(asking.begin + own_key - before, 0),
                     std::min(asking.end + own_key + after, keys.length)};
    return asking.count() > 0 && seen.count() > 0 ? seen : Range{};
  }
};

/// Some queries of some slices, and the keys that any of them sees.
struct Piece {
  const Sequence* sequences = nullptr;
  Index key_heads = 0;
  Index sharing = 0; ///< The heads of `q` for each of them.
  Range slices = {};
  Range queries = {};
  Range keys = {};
  Divider by_key_heads{key_heads};
  Divider by_sharing{sharing};
  Divider by_rows{rows()};
  Divider by_keys{keys.count()};

  [[nodiscard]] constexpr Index rows() const { return queries.count() * sharing; }
  [[nodiscard]] Lines rows_of(Index length) const { return {slices.count() * rows(), length}; }
  [[nodiscard]] Lines keys_of(Index length) const { return {slices.count() * keys.count(), length}; }

  /// What a line of `rows_of` or `keys_of` stands for.
  struct Line {
    Index slice; ///< In the piece,
    Index row;   ///< and in that slice.
    Index sequence;
    Index head;
    Index position;
    Placed placed;

    [[nodiscard]] WEFT_INLINE bool exists() const { return position < placed.length; }
    /// Returns its number among the lines of a packed tensor with so many heads and positions.
    [[nodiscard]] WEFT_INLINE Index among(Index heads, Index positions) const {
      return (placed.batch * heads + head) * positions + placed.first + position;
    }
  };

  [[nodiscard]] WEFT_INLINE Line query(Index line) const {
    const auto [slice, row] = by_rows(line);
    const auto [sequence, head] = by_key_heads(slices.begin + slice);
    const auto [position, member] = by_sharing(row);
    return {slice, row, sequence, head * sharing + member, queries.begin + position, sequences[sequence].queries};
  }

  [[nodiscard]] WEFT_INLINE Line key(Index line) const {
    const auto [slice, row] = by_keys(line);
    const auto [sequence, head] = by_key_heads(slices.begin + slice);
    return {slice, row, sequence, head, keys.begin + row, sequences[sequence].keys};
  }

  /// Counts from the piece's first key.
  [[nodiscard]] WEFT_INLINE Range seen_by(const Line& asking) const {
    const Range seen = sequences[asking.sequence].seen_by({asking.position, asking.position + 1});
    return {seen.begin - keys.begin, seen.end - keys.begin};
  }
};

/// Checks a call, and cuts it into batches of slices, and those into pieces.
class AttentionPlan {
public:
  AttentionPlan(DynamicExecutor on, const DynamicOperand& q, const DynamicOperand& k, const DynamicOperand& v,
                const OptionalOperand& bias, const AttentionOptions& options);

  [[nodiscard]] std::vector<Piece> batches() const;
  [[nodiscard]] std::vector<Piece> pieces_of(const Piece& batch) const;

  /// Return the lines of a tensor that is indexed as `q` is, or as `k` is. `wanted` comes from `wanted_keys`.
  [[nodiscard]] Gathered read_rows(const Gatherer& tensor, const Piece& piece, Index features) const;
  [[nodiscard]] Gathered read_keys(const Gatherer& tensor, const Piece& batch, Index features,
                                   const Scratch<std::uint32_t>& wanted) const;
  [[nodiscard]] Gathered read_bias(const Piece& piece) const;

  /// Returns a flag for each key of a batch that the bias shows to some query, or nothing if others may be read too.
  [[nodiscard]] Scratch<std::uint32_t> wanted_keys(const Piece& batch) const;

  [[nodiscard]] bool leaves_out_queries() const;

  DynamicExecutor executor;
  std::vector<Sequence> sequences;
  Extent<4> query_shape;
  Extent<4> value_shape;
  Gatherer queries;
  Gatherer keys;
  Gatherer values;
  bool has_mask; ///< The bias is one.
  ErrorModel model;
  double scale;
  double softcap;
  Scratch<double> alibi_slopes;
  Scratch<double> sinks;

private:
  [[nodiscard]] Piece piece_of(Range slices, Range asking) const;

  std::optional<Gatherer> bias_;
  Scratch<Sequence> uploaded_;
  Scratch<Index> pages_;
};

/// The keys and the values of a batch.
struct BatchKeys {
  BatchKeys(const AttentionPlan& plan, const Piece& whole);

  /// Returns a piece's part of either, as lines of so many features.
  [[nodiscard]] Matrix part(const Gathered& lines, const Piece& piece, Index features) const;

  Piece batch;
  Gathered keys;
  Gathered values;
};

/// Returns the result of `read_rows` as a matrix.
[[nodiscard]] Matrix row_matrix(const Gathered& lines, const Piece& piece, Index features);

/// Returns a matrix with a line for each row, whose cells lie as those of the scores do.
[[nodiscard]] Matrix score_matrix(const Planes& scores, const double* values, const double* errors = nullptr);

/// What the weights of one row add up to.
struct RowTotal {
  double per_total; ///< 0 if the row sees nothing.
  double scatter;   ///< The independent roundings of a term of its sums.
  ErrorBound relative;
  Inexact logarithm;
  double agreement; ///< Of the roundings of its weights.
  double error_unit = 1;
  double underflow_unit = 1;
};

inline constexpr double hidden = -infinity;

/// The scores of a piece. Most calls add nothing to the scaled products, and then those are not written again.
struct Scores {
  Planes planes;
  double scale;
  // An error is at most what the root of a product's squares would cause alone, plus what its sum would.
  double error_per_root;
  double error_per_sum;
  bool holds_errors = false; ///< In the place of the squares. The scale is then 1.

  struct Row {
    const Scores& all;
    Index start;
    Range seen;

    [[nodiscard]] WEFT_INLINE double score(double product, Index key) const {
      return seen.has(key) ? all.scale * product : +hidden;
    }
    /// It takes any key, even one that the piece lacks.
    [[nodiscard]] WEFT_INLINE double operator[](Index key) const {
      return seen.has(key) ? all.scale * all.planes.sums[start + key] : +hidden;
    }
    /// For a key that is seen.
    [[nodiscard]] WEFT_INLINE double error(Index key) const {
      const double sum = size(all.planes.sums[start + key]);
      // A second load, by `squares_at`, would keep the host's loop from its vectors.
      const double stored = all.planes.squares[start + key];
      const double squares = Planes::with_count(stored, 0);
      // Squares that overflow are taken to have cancelled to a millionth.
      const double root = squares < infinity ? rough_root(squares) : 0x1p20 * sum;
      const double own = sum < infinity ? detail::fused(all.error_per_root, root, all.error_per_sum * sum) : 0;
      return all.holds_errors ? stored : own;
    }
  };

  [[nodiscard]] WEFT_INLINE Row row(const Piece& piece, const Piece::Line& query) const {
    return {*this, planes.start(query.slice, query.row), piece.seen_by(query)};
  }
};

/// Sums over the keys, for each row and feature of the values. Their planes are laid out alike.
struct ValueSums {
  Planes weighted;
  const LineFacts* facts;
  // These two are scaled as the values' squares are.
  double* squares;
  double* error_squares; ///< The errors count in units of `RowTotal::error_unit`.
  double* underflows;    ///< In units of `RowTotal::underflow_unit`.
  bool has_underflows;   ///< Else they are `squares`: null would slow the host, as `Input` says.

  [[nodiscard]] WEFT_INLINE const LineFacts& facts_of(Index slice, Index feature) const {
    return facts[slice * weighted.row_stride + feature];
  }
  /// Returns what the roots of the squares are too small by.
  [[nodiscard]] WEFT_INLINE double factor(Index slice, Index feature) const {
    const LineFacts& column = facts_of(slice, feature);
    return column.are_finite() ? LineScale{column}.factor() : 1;
  }
};

/// For the kernels that read an `Attended`.
struct AttendedView {
  Scores scores;
  WordRows<double> weights; ///< `e^(score - largest)`, and `absent` for a hidden key.
  const double* tangents;   ///< With a softcap, each score over that, before anything is added. Never null.
  const RowTotal* totals;
  ValueSums sums;
  double input_roundings; ///< Of each product of a weight and a value, if the kernel took a coarser input type.
  double scattered_unit;  ///< The unit roundoff of the weights, unless they are truncated.

  struct Output {
    double value = 0;
    ErrorBound error = {};
  };

  [[nodiscard]] WEFT_INLINE Output output(const RowTotal& row, Index slice, Index number, Index feature) const {
    if (row.per_total == 0)
      return {};
    const Index cell = sums.weighted.start(slice, number) + feature;
    const double factor = sums.factor(slice, feature);
    const double spread = factor * rough_root(sums.squares[cell]);
    const double lost = sums.has_underflows ? row.underflow_unit * size(sums.underflows[cell]) : 0;
    const ErrorBound absolute{row.error_unit * factor * rough_root(sums.error_squares[cell]) + lost,
                              row.scatter * spread, ErrorModel::operand_confidence * input_roundings * spread,
                              ErrorModel::operand_confidence * scattered_unit * spread};
    const double value = sums.weighted.sums[cell] * row.per_total;
    return {value, row.per_total * absolute + size(value) * row.relative};
  }
};

/// The weights and the outputs of one piece.
class Attended {
public:
  Attended(const AttentionPlan& plan, const BatchKeys& keys, const Piece& piece);

  [[nodiscard]] const AttendedView& view() const { return view_; }
  [[nodiscard]] const Gathered& queries() const { return queries_; }

private:
  Gathered queries_;
  Products scores_;
  Scratch<double> weights_;
  Scratch<double> tangents_;
  Scratch<RowTotal> totals_;
  Scratch<LineFacts> facts_;
  std::vector<OwnedPlanes> sums_;
  AttendedView view_{};
};

} // namespace weft
