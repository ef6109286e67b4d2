// Sums of products, for GEMMs, convolutions and attention.
module;
#include <weft/attributes.hpp>
module weft.reference:products;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :inexact;
import :inputs;
import :lines;

namespace weft {

/// Stands for padding, or for the weight of a hidden key. Its product with NaN or infinity is left out of a sum.
inline constexpr double absent = -0.0;

WEFT_INLINE bool is_absent(double value) { return std::bit_cast<Index>(value) == std::bit_cast<Index>(+absent); }

/// Returns a value that cannot be taken for `absent`.
WEFT_INLINE double present(double value) { return value == 0 ? 0 : value; }

/// Batches of lines, along which products are summed.
struct Matrix {
  Input input;
  Offsets batch;
  Offsets line;
  Offsets step;
  bool has_absent = false;

  [[nodiscard]] WEFT_INLINE bool leaves_out(double value) const { return has_absent && is_absent(value); }

  /// Returns the elements of the line at `start` for so many steps, `apart` from each other. Steps past `last` repeat
  /// it. It asks once for the type and for the kind of offsets, so a GPU has all the loads in flight together.
  template <std::size_t Count>
  [[nodiscard]] WEFT_INLINE std::array<double, Count> load(Index start, Index first, Index apart, Index last) const {
    const auto each = [](const auto& function) WEFT_INLINED { detail::each_lane<Count>(Count, function); };
    std::array<double, Count> values;
#ifdef WEFT_DEVICE_PASS
    const Index address = input.address + (start + step.first + first) * input.element_bytes();
    if (Count >= 8 && step.table == nullptr && step.stride * apart == 1 && last - first >= Index{Count} - 1 &&
        address % 16 == 0) {
      input.with_elements([&]<class T>(const T*) WEFT_INLINED {
        const auto packet = detail::Packet<T, Count>::load(Input::pointer_to<T>(address));
        each([&](std::uint32_t next) WEFT_INLINED { values[next] = Input::widened(packet[next]); });
      });
      return values;
    }
#endif
    const auto reach = static_cast<std::uint32_t>(std::min<Index>(last - first, Count * apart));
    const auto later = [&](std::uint32_t next) WEFT_INLINED { return std::min<std::uint32_t>(next * apart, reach); };
    Index offsets[Count];
    if (step.table != nullptr)
      each([&](std::uint32_t next) WEFT_INLINED { offsets[next] = (step.table + step.first + first)[later(next)]; });
    else
      each([&](std::uint32_t next) WEFT_INLINED { offsets[next] = later(next) * step.stride; });
    start += step.table != nullptr ? 0 : (step.first + first) * step.stride;
    input.with_elements([&](const auto* elements) WEFT_INLINED {
      each([&](std::uint32_t next) WEFT_INLINED { values[next] = Input::widened(elements[start + offsets[next]]); });
    });
    return values;
  }

  [[nodiscard]] Matrix transposed() const { return {input, batch, step, line, has_absent}; }
  /// Returns the matrix of the bounds, which are `absent` where the values are.
  [[nodiscard]] Matrix errors() const { return {Input::of(input.bounds), batch, line, step, has_absent}; }
};

/// The lines of the left matrix are the rows, and those of the right one the columns.
struct ProductShape {
  Index batches;
  Index rows;
  Index columns;
  Index depth;

  [[nodiscard]] Lines result_lines() const { return {batches * rows, columns}; }
};

WEFT_INLINE std::uint32_t high_word_of(double value) {
  return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(value) >> 32) & 0x7fff'ffff;
}

/// The `SumOfProducts` of each row with each column, in two planes whose rows may be padded.
struct Planes {
  double* sums = nullptr;
  double* squares = nullptr; ///< Their low words hold the counts.
  Index row_stride = 0;
  Index batch_stride = 0;

  [[nodiscard]] WEFT_INLINE static double with_count(double sum_of_squares, std::uint32_t count) {
    return std::bit_cast<double>(std::uint64_t{high_word_of(sum_of_squares)} << 32 | count);
  }

  [[nodiscard]] WEFT_INLINE Index start(Index batch, Index row) const {
    return batch * batch_stride + row * row_stride;
  }
  [[nodiscard]] WEFT_INLINE double squares_at(Index cell) const { return with_count(squares[cell], 0); }
  [[nodiscard]] WEFT_INLINE SumOfProducts operator[](Index cell) const {
    return {sums[cell], squares_at(cell),
            static_cast<double>(static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(squares[cell])))};
  }
  WEFT_INLINE void set(Index cell, const SumOfProducts& terms) const {
    sums[cell] = terms.sum;
    squares[cell] = with_count(terms.squares, static_cast<std::uint32_t>(std::min(terms.count, 0x1p32 - 1)));
  }
};

struct OwnedPlanes : Planes {
  /// With room for so many planes.
  OwnedPlanes(DynamicExecutor executor, Index batches, Index rows, Index columns, Index planes = 2)
      : cells{checked_multiply(batches, checked_multiply(rows, columns))}, memory{executor, planes * cells} {
    static_cast<Planes&>(*this) = {memory.data(), memory.data() + cells, columns, rows * columns};
  }

  Index cells;
  Scratch<double> memory;
};

/// The sums, and the errors that the left matrix brings along. Both are indexed by `Planes::start` plus the column.
struct ProductView : Planes {
  const Carried* carried; ///< Null if there are none.
  Index depth;

  [[nodiscard]] WEFT_INLINE double carried_error(Index cell) const {
    return carried != nullptr ? carried[cell].total(depth) : 0;
  }
  [[nodiscard]] WEFT_INLINE Inexact inexact(Index cell, const ErrorModel& model) const {
    return Inexact::from(sums[cell], model.of((*this)[cell]) + ErrorBound{carried_error(cell)}, model);
  }
};

class Products {
public:
  Products(DynamicExecutor executor, const Matrix& left, const Matrix& right, const ProductShape& shape);

  [[nodiscard]] ProductView view() const { return {planes_, carried_.data(), depth_}; }
  [[nodiscard]] Index cells() const { return planes_.cells; }

private:
  OwnedPlanes planes_;
  Scratch<Carried> carried_;
  Index depth_;
};

/// An axis of a `Contraction`, with its stride in each tensor.
struct ProductAxis {
  Index length;
  Index left = 0;
  Index right = 0;
  Index result = 0;
  Index addend = 0;
};

/// `alpha * left * right + beta * addend`, summed over the axes of `depth`.
struct Contraction {
  Input left = {};
  Input right = {};
  std::vector<ProductAxis> batches = {};
  std::vector<ProductAxis> rows = {};
  std::vector<ProductAxis> columns = {};
  std::vector<ProductAxis> depth = {};
  bool right_has_absent = false;
  Index result_origin = 0;
  bool is_scaled = false; ///< The kernel multiplies by `alpha`, even if that is 1.
  double alpha = 1;
  double beta = 0;
  Input addend = {};
};

/// Returns how `contract` reads both matrices of such a product.
[[nodiscard]] Reads reads_of(const ProductShape& shape);

void contract(DynamicExecutor executor, const Contraction& contraction, const ResultWriter& write);

} // namespace weft
