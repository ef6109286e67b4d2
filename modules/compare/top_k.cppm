// Judges the indices that a top-k kernel chose.
export module weft.compare:top_k;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.reference;

export namespace weft {

/// Settings of `compare_top_k`.
struct TopKOptions {
  Index axis = -1;
  bool largest = true; ///< Or else the smallest are wanted.
  bool sorted = false; ///< The best must come first.
  /// Scores that are no further apart count as tied. So do those whose bounds overlap, if they differ little beside the
  /// scores of their line.
  double tolerance = 0;
};

/// Whether each line of indices is a right choice, and if not, why.
struct [[nodiscard]] TopKComparison {
  Index lines = 0;
  Index wrong_lines = 0;
  std::vector<std::string> first_faults = {};
  std::string stray_writes = {}; ///< The report of the guards, if the indices have any that are not intact.

  [[nodiscard]] bool passed() const { return wrong_lines == 0 && stray_writes.empty(); }
  [[nodiscard]] std::string report() const;
};

namespace detail {
TopKComparison compare_top_k(detail::DynamicExecutor executor, const DynamicOperand& indices,
                             const DynamicOperand& scores, const TopKOptions& options);
} // namespace detail

/// The indices have the shape of the scores, but with `k` along the axis. Any choice and any order among ties is
/// right, and an index that repeats is wrong. NaN counts as the largest score, as in PyTorch.
template <detail::RealTensor Indices, ReferenceOperand Scores>
TopKComparison compare_top_k(const Indices& indices, const Scores& scores, const TopKOptions& options = {}) {
  const auto executor = detail::reference_executor<Indices, Scores>();
  detail::OperandList list;
  detail::add_operand(list, executor, indices);
  detail::add_operand(list, executor, scores);
  return detail::compare_top_k(executor, *list.all()[0], *list.all()[1], options);
}

} // namespace weft
