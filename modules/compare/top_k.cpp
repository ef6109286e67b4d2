module weft.compare;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

std::string text_of(const detail::TopKFault& fault, Index length) {
  using enum detail::TopKFault::Kind;
  if (fault.kind == no_index)
    return detail::message("place {} has {}, which is no index below {}", {fault.place, fault.given, length});
  const auto at = static_cast<Index>(fault.given);
  if (fault.kind == repeated)
    return detail::message("index {} comes again at place {}", {at, fault.place});
  return detail::message("index {}, with the score {}, {} index {}, with the score {}",
                         {at, fault.score, fault.kind == left_out ? "is left out for" : "comes after", fault.weakest,
                          fault.weakest_score});
}

} // namespace

TopKComparison detail::compare_top_k(detail::DynamicExecutor executor, const DynamicOperand& indices,
                                     const DynamicOperand& scores, const TopKOptions& options) {
  check(options.tolerance >= 0, "compare_top_k: the tolerance {} must not be negative or NaN", options.tolerance);
  const std::size_t axis = axis_position("compare_top_k", options.axis, scores.shape.size());
  const Index length = scores.shape[axis];
  const Index k = axis < indices.shape.size() ? indices.shape[axis] : 0;
  std::vector<Index> shape = scores.shape;
  shape[axis] = k;
  check(indices.shape == shape && k <= length,
        "compare_top_k: the indices {} are no choice from the scores {} along axis {}", indices.shape, scores.shape,
        axis);
  if (!executor.is_cpu())
    check_no_pending_error("compare_top_k");

  const ExecutorScope scope{executor};
  // Each of two scores that tie has half of a small error.
  const TopKFaults faults =
      find_top_k_faults(executor, indices, scores,
                        {axis, options.largest, options.sorted, options.tolerance, small_error / 2}, listed_mismatches);
  shape.erase(shape.begin() + static_cast<Index>(axis));
  TopKComparison result{element_count(shape), faults.count};
  for (const TopKFault& fault : faults.first) {
    std::vector<Index> index(shape.size());
    split_position(fault.line, shape.data(), shape.size(), index.data());
    result.first_faults.push_back(message("{}: {}", {index, text_of(fault, length)}));
  }
  if (indices.values)
    result.stray_writes = stray_writes_around(executor, *indices.values);
  return result;
}

std::string TopKComparison::report() const {
  std::string text = wrong_lines == 0 ? detail::message("all {} lines are right\n", {lines})
                                      : detail::message("{} of {} lines are wrong\n", {wrong_lines, lines});
  for (const std::string& fault : first_faults)
    text += "  " + fault + "\n";
  return text + stray_writes;
}

} // namespace weft
