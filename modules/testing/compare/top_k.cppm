// Judges the indices that a top-k kernel chose.
export module weft.testing:top_k;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;

export namespace weft {

/// Settings of `compare_top_k`.
struct TopKOptions {
  Index axis = -1;
  bool largest = true;  ///< Or else the smallest are wanted.
  bool sorted = false;  ///< The best must come first.
  double tolerance = 0; ///< Scores that are no further apart count as tied, as do those whose bounds overlap.
};

/// Whether each line of indices is a right choice, and if not, why.
struct [[nodiscard]] TopKComparison {
  Index lines = 0;
  Index wrong_lines = 0;
  std::vector<std::string> first_faults = {};

  [[nodiscard]] bool passed() const { return wrong_lines == 0; }
  [[nodiscard]] std::string report() const;
};

namespace detail {
TopKComparison compare_top_k(const StreamRef* stream, const DynamicOperand& indices, const DynamicOperand& scores,
                             const TopKOptions& options);
} // namespace detail

/// The indices have the shape of the scores, but with `k` along the axis. Any choice and any order among ties is
/// right, and an index that repeats is wrong. NaN counts as the largest score, as in PyTorch.
template <detail::RealTensor Indices, ReferenceOperand Scores>
TopKComparison compare_top_k(const Indices& indices, const Scores& scores, const TopKOptions& options = {}) {
  const auto executor = reference_executor<Indices, Scores>();
  return detail::compare_top_k(detail::stream_of(executor), dynamic_operand(executor, indices),
                               dynamic_operand(executor, scores), options);
}

} // namespace weft
