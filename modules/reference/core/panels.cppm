// Each matrix of a product is first packed into strips, so one kernel serves every type and layout.
module;
#include <weft/attributes.hpp>
module weft.reference:panels;
import weft.prelude.standard;
import weft.kernel;
import :error_model;
import :lines;
import :products;

namespace weft {

inline constexpr Index strip_lines = 16;
/// A strip's steps are a multiple of this.
inline constexpr Index stage_steps = 8;

/// What a block of a GPU takes of the result.
inline constexpr Index tile_rows = 64;
inline constexpr Index tile_columns = 128;
/// So many squares, as bfloat, take the room of a value.
inline constexpr Index word_squares = 4;
/// A stage of those.
inline constexpr Index row_steps = stage_steps * word_squares;

/// Of the values of one line. It starts as zeros, and threads add to it by atomics.
struct alignas(16) LineFacts {
  static constexpr int coarsest = 4096;

  std::uint32_t nonzero = 0;
  std::uint32_t largest = 0;   ///< The high word of the largest magnitude,
  std::uint32_t smallness = 0; ///< and the complement of that of the smallest but zero.
  std::uint32_t fineness = 0;  ///< Each is a multiple of 2 to the power of `coarsest` less this, if that was asked.

  WEFT_INLINE void add(double value) {
    const std::uint32_t high = high_word_of(value);
    nonzero += value != 0 ? 1 : 0;
    largest = std::max(largest, high);
    smallness = std::max(smallness, value != 0 ? ~high : 0);
  }

  [[nodiscard]] WEFT_INLINE bool are_finite() const { return largest < 0x7ff0'0000; }

  WEFT_INLINE void add_last_bit(double value) {
    const int zeros = std::countr_zero(std::bit_cast<std::uint64_t>(value) | std::uint64_t{1} << 52);
    fineness = std::max(fineness, value != 0 ? coarsest + 1075 - (high_word_of(value) >> 20) - zeros : 0);
  }

  [[nodiscard]] WEFT_INLINE int last_bit() const { return coarsest - static_cast<int>(fineness); }
};

/// A bound needs few digits of the sum of squares, so that is a product in `float`. A line whose largest value is not
/// from 2^-8 to 2^26 is scaled to the upper end of that range.
class LineScale {
public:
  LineScale() = default;
  WEFT_INLINE explicit LineScale(const LineFacts& line) {
    constexpr int lowest = 1023 - 8;
    constexpr int highest = 1023 + 25;
    if (const auto exponent = static_cast<int>(line.largest >> 20);
        line.nonzero != 0 && (exponent < lowest || exponent > highest))
      offset_ = std::max(exponent - (highest - rebias), 0) << 20;
  }

  [[nodiscard]] WEFT_INLINE bool is_one() const { return offset_ == rebias << 20; }

  /// Moves the bits, since a GPU converts a `double` slowly. What falls below the range of `float` becomes 0.
  [[nodiscard]] WEFT_INLINE float scaled(std::uint32_t high_word) const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(std::max(static_cast<std::int32_t>(high_word) - offset_, 0))
                                << 3);
  }
  [[nodiscard]] WEFT_INLINE float square_of(double value) const {
    return scaled(high_word_of(value)) * scaled(high_word_of(value));
  }

  /// Returns the power of two by which a scaled value is too small.
  [[nodiscard]] WEFT_INLINE double factor() const {
    return std::bit_cast<double>(static_cast<std::uint64_t>(offset_ + (127 << 20)) << 32);
  }

private:
  static constexpr int rebias = 1023 - 127;

  std::int32_t offset_ = rebias << 20;
};

/// What a line gives each of its sums of squares.
struct LineSize {
  LineSize() = default;
  WEFT_INLINE explicit LineSize(const LineFacts& line) : factor{LineScale{line}.factor()}, nonzero{line.nonzero} {}

  /// Returns what `Planes::squares` is to hold for a sum of the scaled squares with another line.
  [[nodiscard]] WEFT_INLINE double unscaled(float scaled, const LineSize& other) const {
    const double both = factor * other.factor;
    return Planes::with_count(scaled * both * both, std::min(nonzero, other.nonzero));
  }

  double factor;
  std::uint32_t nonzero;
};

/// Indexed as (batch, strip, step, line), with zeros around the matrix.
template <class Word>
struct WordStrips {
  static constexpr Index step_stride = strip_lines;

  Word* words;
  Index strips;
  Index steps;

  [[nodiscard]] WEFT_INLINE Index lines() const { return strips * strip_lines; }
  [[nodiscard]] WEFT_INLINE Word* at(Index batch, Index line, Index step) const {
    return words + ((batch * strips + line / strip_lines) * steps + step) * strip_lines + line % strip_lines;
  }
};

/// Indexed as (batch, line, step), for a matrix that a kernel has just computed. Each row ends in zeros.
template <class Word>
struct WordRows {
  static constexpr Index step_stride = 1;

  Word* words;
  Index rows;
  Index steps;

  [[nodiscard]] WEFT_INLINE Index lines() const { return rows; }
  [[nodiscard]] WEFT_INLINE Word* at(Index batch, Index line, Index step) const {
    return words + (batch * rows + line) * steps + step;
  }
};

/// A step of the first half of a stage, and the same of its second half.
using FloatPair [[gnu::vector_size(8)]] = float;

/// Returns a step of the line that starts there.
WEFT_INLINE double paired_step(const FloatPair* line, Index step) {
  constexpr Index half = stage_steps / 2;
  return reinterpret_cast<const float*>(line +
                                        (step / stage_steps * half + step % half) * strip_lines)[step / half % 2];
}

struct Strips : WordStrips<double> {
  WordStrips<std::uint64_t> squares; ///< Only a GPU has these.
  LineFacts* facts;                  ///< Indexed as (batch, strip, line).
  /// Then the values need few digits, and are multiplied in the place of the squares. A GPU has no `words`.
  bool is_rough;
  /// Then the words are `pairs`, which halves what a GPU writes and reads. Short sums are limited by that.
  bool is_paired;

  [[nodiscard]] WEFT_INLINE WordStrips<FloatPair> pairs() const {
    return {reinterpret_cast<FloatPair*>(words), strips, steps / 2};
  }

  [[nodiscard]] WEFT_INLINE double value(Index batch, Index line, Index step) const {
    return is_paired ? paired_step(pairs().at(batch, line, 0), step) : *at(batch, line, step);
  }

  [[nodiscard]] WEFT_INLINE LineFacts* facts_of(Index batch, Index line) const {
    return facts + batch * strips * strip_lines + line;
  }
};

/// What is multiplied in the place of each value.
struct Factor {
  bool is_rough = false; ///< As `Strips` has it.
  bool is_sign = false;
  double splitter = 0; ///< If not 0, it is rounded as a `SecondPass` does.
  bool asks_last_bit = false;
  bool may_pair = true;

  [[nodiscard]] WEFT_INLINE bool changes_values() const { return is_sign || splitter > 0; }
  [[nodiscard]] WEFT_INLINE double operator()(double value) const {
    return is_sign ? detail::sign_of(value) : SecondPass::rounded(value, splitter);
  }
};

/// Scaled terms under 2^-74 may be lost from a sum of squares. From this on, they do not count.
inline constexpr float least_trusted = 0x1p-40F;

/// Where the sums of a product go. They are cut into parts, and each part has planes of its own.
struct PartedSums {
  Planes result;
  Index part_cells;
  Index part_steps;
  Index parts;
  Index batches;
};

struct PanelProduct : PartedSums {
  Strips left;
  Strips right;

  /// Sums in several parts are mended once they are whole.
  [[nodiscard]] WEFT_INLINE bool must_be_mended(float scaled) const { return scaled < least_trusted && parts == 1; }

  /// Lost terms matter only if the large values of the two lines never meet. Then this sums the cell again, in
  /// `double`.
  WEFT_INLINE void mend(Index batch, Index row, Index column) const {
    const LineFacts& a = *left.facts_of(batch, row);
    const LineFacts& b = *right.facts_of(batch, column);
    const float least_a = LineScale{a}.scaled(~a.smallness);
    const float least_b = LineScale{b}.scaled(~b.smallness);
    if (a.nonzero == 0 || b.nonzero == 0 || std::min(std::min(least_a, least_b), least_a * least_b) > 0x1p-62F)
      return;
    const Index cell = result.start(batch, row) + column;
    const double factor = LineScale{a}.factor() * LineScale{b}.factor();
    if (!(result.squares_at(cell) < least_trusted * factor * factor))
      return;
    SumOfProducts terms;
    each_product(batch, row, column, [&](double x, double y) WEFT_INLINED { terms.add(x * y); });
    result.squares[cell] = Planes::with_count(terms.squares, std::min(a.nonzero, b.nonzero));
  }

  /// Calls `use(a, b)` with the factors of each term.
  WEFT_INLINE void each_product(Index batch, Index row, Index column, const auto& use) const {
#pragma nounroll
    for (Index step = 0; step < left.steps; ++step)
      use(left.value(batch, row, step), right.value(batch, column, step));
  }
};

/// Rows of `double` meet the values of the strips. Rows of bfloat meet their scaled squares, or their rough values.
template <class Word>
struct RowProduct : PartedSums {
  WordRows<Word> left;
  Strips right;
};

/// Two packed matrices, whose lines have the same steps.
struct Panels {
  /// The shape's rows are the lines of the first matrix, and its columns those of the second.
  Panels(DynamicExecutor executor, const std::array<Matrix, 2>& matrices, const ProductShape& shape,
         const std::array<Factor, 2>& factors);

  std::array<Strips, 2> sides;
  Scratch<double> values;
  Scratch<std::uint64_t> squares;
  Scratch<LineFacts> facts;
};

struct TiledProduct {
  OwnedPlanes planes;
  PanelProduct panels;
  Panels memory;
};

/// Packs both matrices, and multiplies them tile by tile. Each count is that of the sparser of the two lines.
/// Of a rough product, only the sums may be read.
[[nodiscard]] TiledProduct multiply_tiles(DynamicExecutor executor, const Matrix& left, const Matrix& right,
                                          const ProductShape& shape, const Factor& factor = {});

/// Returns a plane of sums alone. The rows' steps are those of the strips, rounded up to a multiple of `row_steps`.
template <class Word>
[[nodiscard]] OwnedPlanes multiply_rows(DynamicExecutor executor, const WordRows<Word>& left, const Strips& right,
                                        Index batches);

/// Both add a cell's products in the order of the steps, by fused multiply-adds, so the sums have the same bits.
template <class Product>
void multiply_on_cpu(const Product& product);
template <class Product>
void multiply_on_gpu(const StreamRef& stream, const Product& product);

} // namespace weft
