export module weft.reference:gemm;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :lists;
import :operands;
import :precision;
import :result;
import :step;

namespace weft {

template <class A, class B>
consteval std::size_t product_rank() {
  static_assert(operand_rank<A> >= 2 && operand_rank<B> >= 2, "the factors of reference_gemm need 2 axes or more");
  return std::max(operand_rank<A>, operand_rank<B>);
}

} // namespace weft

export namespace weft {

/// Settings of `reference_gemm`.
struct GemmOptions {
  double alpha = 1;                ///< If 0, `a` and `b` are not read.
  std::optional<double> beta = {}; ///< By default 1, if there is a `c`. If 0, that is not read.
  Precision precision = {};
};

/// Settings of `reference_grouped_gemm`.
struct GroupedGemmOptions {
  /// The first row of each group, and then the end of the last. Rows outside the groups give 0.
  List<Index> row_starts = {};
  List<Index> rows = {}; ///< The row of `a` for each row of the result, or empty for all in order.
  Precision precision = {};
};

namespace detail {
void gemm(DynamicExecutor executor, const DynamicOperand& a, const DynamicOperand& b, const OptionalOperand& c,
          const GemmOptions& options, ResultSink& result);
void grouped_gemm(DynamicExecutor executor, const DynamicOperand& a, const DynamicOperand& b,
                  const GroupedGemmOptions& options, ResultSink& result);
} // namespace detail

/// Returns `epilogue(alpha * a * b + beta * c, index)`, for `a` of shape `(..., M, K)` and `b` of `(..., K, N)`.
/// A batch axis of length 1 repeats, as does one that is missing in front, or any such axis of `c`.
template <ReferenceOperand A, ReferenceOperand B, ReferenceOperand C, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gemm(const A& a, const B& b, const C& c, const GemmOptions& options = {},
                                  const Epilogue& epilogue = {}) {
  static_assert(operand_rank<C> <= product_rank<A, B>(), "c has more axes than the product");
  return run_reference<product_rank<A, B>()>(detail::step_of<detail::gemm>(options), epilogue, a, b, c);
}

/// The same without `c`.
template <ReferenceOperand A, ReferenceOperand B, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gemm(const A& a, const B& b, const GemmOptions& options = {},
                                  const Epilogue& epilogue = {}) {
  return run_reference<product_rank<A, B>()>(detail::step_of<detail::gemm>(options), epilogue, a, b, NoOperand{});
}

/// Multiplies each group of the rows of `a`, which is `(M, K)`, by its own matrix of `b`, which is `(groups, K, N)`.
template <ReferenceOperand A, ReferenceOperand B, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_grouped_gemm(const A& a, const B& b, const GroupedGemmOptions& options,
                                          const Epilogue& epilogue = {}) {
  static_assert(have_rank<2, A> && have_rank<3, B>, "the operands of reference_grouped_gemm have the ranks 2 and 3");
  return run_reference<2>(detail::step_of<detail::grouped_gemm>(options), epilogue, a, b);
}

} // namespace weft
