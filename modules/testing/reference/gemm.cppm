module;
#include <weft/attributes.hpp>
export module weft.testing:gemm;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :operands;
import :precision;
import :reference;

export namespace weft {

/// Settings of `reference_gemm`.
struct GemmOptions {
  double alpha = 1; ///< If 0, `a` and `b` are not read.
  double beta = 0;  ///< If 0, `c` is not read.
  Precision precision = {};
};

} // namespace weft

namespace weft {

/// Each thread computes a square of outputs, spread a whole grid apart so that neighbours read neighbours.
template <class A, class B, class C, class Write>
struct GemmSquare {
  static constexpr std::size_t rank = A::rank;
  static constexpr std::size_t row = rank - 2;
  static constexpr std::size_t column = rank - 1;
  static constexpr Index side = 4;
  static constexpr Index run = 32;
  static constexpr std::uint32_t resident_blocks = 2;
  A a;
  B b;
  C c;
  Write write;
  double alpha;
  double beta;
  Extent<rank> grid;

  /// A batch axis of length 1 repeats.
  static constexpr Extent<rank> in(const Extent<rank>& shape, Extent<rank> index, Index down, Index across) {
    for (std::size_t axis = 0; axis < row; ++axis)
      index[axis] = shape[axis] == 1 ? 0 : index[axis];
    index[row] = down;
    index[column] = across;
    return index;
  }

  WEFT_INLINE void operator()(const Extent<rank>& corner) const {
    const Extent<rank>& shape = write.values.shape();
    const auto down = [&](Index i) { return corner[row] + i * grid[row]; };
    const auto across = [&](Index j) { return corner[column] + j * grid[column]; };
    const Index depth = alpha == 0 ? 0 : a.shape[column];

    // The last loop is not unrolled, so `sums` lies in memory, and leaves the registers to `running`.
    SumOfProducts sums[side * side];
    SumOfProducts running[side * side];
    for (Index start = 0; start < depth; start += run) {
      // A bit for each factor that is not zero, so that the products that are not are counted once for a run.
      std::uint32_t left_bits[side]{};
      std::uint32_t right_bits[side]{};
      for (Index k = start; k < std::min(start + run, depth); ++k) {
        double left[side];
        double right[side];
#pragma unroll
        for (Index i = 0; i < side; ++i) {
          left[i] = a[in(a.shape, corner, std::min(down(i), shape[row] - 1), k)];
          right[i] = b[in(b.shape, corner, k, std::min(across(i), shape[column] - 1))];
          left_bits[i] = 2 * left_bits[i] + (left[i] != 0 ? 1 : 0);
          right_bits[i] = 2 * right_bits[i] + (right[i] != 0 ? 1 : 0);
        }
#pragma unroll
        for (Index cell = 0; cell < side * side; ++cell)
          running[cell].add_uncounted(left[cell / side] * right[cell % side]);
      }
#pragma unroll
      for (Index cell = 0; cell < side * side; ++cell)
        sums[cell].count += __builtin_popcount(left_bits[cell / side] & right_bits[cell % side]);
    }

#pragma unroll
    for (Index cell = 0; cell < side * side; ++cell)
      sums[cell] = {running[cell].sum, running[cell].squares, sums[cell].count};
#pragma nounroll
    for (Index cell = 0; cell < side * side; ++cell)
      if (down(cell / side) < shape[row] && across(cell % side) < shape[column])
        write_output(in(shape, corner, down(cell / side), across(cell % side)), sums[cell], depth);
  }

  [[gnu::noinline]] WEFT_HOST_DEVICE void write_output(const Extent<rank> index, const SumOfProducts terms,
                                                       Index depth) const {
    const double product = alpha * terms.sum;
    const double addend =
        beta == 0
            ? 0
            : beta *
                  c[in(c.shape, index, c.shape[row] == 1 ? 0 : index[row], c.shape[column] == 1 ? 0 : index[column])];
    const double scaling = 2 * write.model.accumulator * (__builtin_fabs(product) + __builtin_fabs(addend));
    const ErrorBound error = write.model.of(terms, [&](const auto& add) {
#pragma nounroll
      for (Index k = 0; k < depth; ++k)
        add(a[in(a.shape, index, index[row], k)], b[in(b.shape, index, k, index[column])]);
    });
    write(index, product + addend, __builtin_fabs(alpha) * error + ErrorBound{scaling});
  }
};

} // namespace weft

export namespace weft {

/// Returns `epilogue(alpha * a * b + beta * c, index)`, for `a` of shape `(..., M, K)` and `b` of `(..., K, N)`.
/// All three have one rank. A batch axis of length 1 repeats, as does any axis of `c`.
template <ReferenceOperand A, ReferenceOperand B, ReferenceOperand C, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gemm(const A& a, const B& b, const C& c, const GemmOptions& options,
                                  const Epilogue& epilogue = {}) {
  using Space = ReferenceSpace<A, B, C>;
  const auto executor = reference_executor<A, B, C>();
  Sources sources{executor};
  const auto left = sources.of(a);
  const auto right = sources.of(b);
  const auto addend = sources.of(c);
  constexpr std::size_t rank = left.rank;
  static_assert(rank >= 2 && right.rank == rank && addend.rank == rank,
                "the operands of reference_gemm need one rank, of 2 or more");

  Extent<rank> shape = left.shape;
  shape[rank - 1] = right.shape[rank - 1];
  bool fits = left.shape[rank - 1] == right.shape[rank - 2];
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    shape[axis] = shape[axis] == 1 ? right.shape[axis] : shape[axis];
    fits = fits && (right.shape[axis] == 1 || right.shape[axis] == shape[axis]);
  }
  check(fits, "reference_gemm: cannot multiply {} by {}", left.shape, right.shape);
  for (std::size_t axis = 0; axis < rank; ++axis)
    check(addend.shape[axis] == 1 || addend.shape[axis] == shape[axis], "reference_gemm: cannot add {} to {}",
          addend.shape, shape);

  auto result = make_reference<Space>(shape, {options.precision, {left.type, right.type}, Hardware::matrix_units});
  GemmSquare square{left, right, addend, writer_for(result, epilogue), options.alpha, options.beta, shape};
  for (const std::size_t axis : {rank - 2, rank - 1})
    square.grid[axis] = ceil_div(shape[axis], square.side);
  tensor_foreach(executor, square.grid, square);
  return result;
}

/// The same without `c`.
template <ReferenceOperand A, ReferenceOperand B, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gemm(const A& a, const B& b, const GemmOptions& options = {},
                                  const Epilogue& epilogue = {}) {
  check(options.beta == 0, "reference_gemm: beta is {}, but there is no c", options.beta);
  return reference_gemm(a, b, zero_operand<operand_rank<A>>(), options, epilogue);
}

} // namespace weft
