// What is wrong with the indices that a top-k kernel chose. `compare_top_k` puts it into words.
export module weft.reference:top_k_faults;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;

export namespace weft::detail {

/// As `TopKOptions` has them.
struct TopKRule {
  std::size_t axis;
  bool largest;
  bool sorted;
  double tolerance;
  double most_error; ///< As a share of the scores, however wide their bounds are.
};

/// The first fault of one line.
struct TopKFault {
  enum class Kind : std::uint8_t { none, no_index, repeated, out_of_order, left_out };

  Kind kind;
  Index line;
  Index place;
  double given; ///< At that place, or the index that is left out.
  double score;
  Index weakest; ///< Of those that were chosen before.
  double weakest_score;
};

struct TopKFaults {
  Index count = 0;
  std::vector<TopKFault> first;
};

/// The shapes must agree but along the axis. It waits, and lists at most `most` lines.
[[nodiscard]] TopKFaults find_top_k_faults(DynamicExecutor executor, const DynamicOperand& indices,
                                           const DynamicOperand& scores, const TopKRule& rule, std::size_t most);

} // namespace weft::detail
