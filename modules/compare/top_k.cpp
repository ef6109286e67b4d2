module weft.compare;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

/// Returns an operand's values where the host can read them, packed.
detail::DynamicTensor on_the_host(detail::DynamicExecutor executor, const detail::DynamicOperand& operand) {
  detail::DynamicTensor values = detail::packed_doubles(executor, operand);
  if (executor.is_cpu())
    return values;
  const detail::DynamicTensor copy{values.view(), detail::result_space(executor)};
  detail::copy_view(executor, values.view(), copy.view());
  detail::wait_for(executor);
  return copy;
}

struct TopKLine {
  const double* indices;
  const double* scores;
  const double* bounds; ///< Null unless the scores are a reference.
  Index step;
  Index k;
  Index length;
  const TopKOptions& options;
  double usual_size = bounds != nullptr ? mean_size() : 0;

  [[nodiscard]] double mean_size() const {
    double sum = 0;
    for (Index at = 0; at < length; ++at)
      sum += __builtin_isfinite(scores[at * step]) ? __builtin_fabs(scores[at * step]) : 0;
    return sum / static_cast<double>(std::max<Index>(length, 1));
  }

  /// A bound that is too wide to tell ties only scores that differ little. Each of the two has half of that.
  [[nodiscard]] double error_of(Index at) const {
    const double small = small_error / 2 * std::max(__builtin_fabs(scores[at * step]), usual_size);
    return bounds != nullptr && __builtin_isfinite(small) ? std::min(bounds[at * step], small) : 0;
  }

  /// Returns a key by which a better score is larger, for one end of a score's bound.
  [[nodiscard]] std::pair<double, double> merit(Index at, double end) const {
    const double sign = options.largest ? 1 : -1;
    const double value = scores[at * step];
    return detail::is_nan(value) ? std::pair{sign, 0.0}
                                 : std::pair{0.0, sign * value + end * (error_of(at) + options.tolerance / 2)};
  }

  [[nodiscard]] std::string named(Index at) const {
    return detail::message("index {}, with the score {}", {at, scores[at * step]});
  }

  /// Returns nothing if the line is right.
  [[nodiscard]] std::string fault() const {
    std::vector<bool> is_chosen(length);
    std::optional<Index> weakest;
    for (Index place = 0; place < k; ++place) {
      const double given = indices[place * step];
      if (!(given >= 0 && given < static_cast<double>(length) && given == __builtin_rint(given)))
        return detail::message("place {} has {}, which is no index below {}", {place, given, length});
      const auto at = static_cast<Index>(given);
      if (is_chosen[at])
        return detail::message("index {} comes again at place {}", {at, place});
      is_chosen[at] = true;
      if (options.sorted && weakest && merit(*weakest, 1) < merit(at, -1))
        return named(at) + ", comes after " + named(*weakest);
      if (!weakest || merit(at, 1) < merit(*weakest, 1))
        weakest = at;
    }
    std::optional<Index> strongest;
    for (Index at = 0; at < length; ++at)
      if (!is_chosen[at] && (!strongest || merit(*strongest, -1) < merit(at, -1)))
        strongest = at;
    return weakest && strongest && merit(*weakest, 1) < merit(*strongest, -1)
               ? named(*strongest) + ", is left out for " + named(*weakest)
               : "";
  }
};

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

  const DynamicTensor chosen = on_the_host(executor, indices);
  const DynamicTensor all = on_the_host(executor, scores);
  std::optional<DynamicTensor> bounds;
  if (scores.reference)
    bounds = on_the_host(executor, {scores.shape, {DataType::float64}, scores.reference->bounds.view()});
  if (is_integer(scores.type.type))
    for (const double score :
         std::span{all.view().data<double>(), static_cast<std::size_t>(element_count(scores.shape))})
      check(__builtin_fabs(score) < 0x1p53, "compare_top_k: integer scores must be below 2^53, but one is {}", score);
  const Index step = element_count(std::span{shape}.subspan(axis + 1));
  shape.erase(shape.begin() + static_cast<Index>(axis));
  TopKComparison result{element_count(shape)};
  for (Index line = 0; line < result.lines; ++line) {
    const auto start = [&](Index along) { return line / step * along * step + line % step; };
    const std::string fault = TopKLine{chosen.view().data<double>() + start(k),
                                       all.view().data<double>() + start(length),
                                       bounds ? bounds->view().data<double>() + start(length) : nullptr,
                                       step,
                                       k,
                                       length,
                                       options}
                                  .fault();
    if (!fault.empty() && result.wrong_lines++ < Index{listed_mismatches}) {
      std::vector<Index> index(shape.size());
      split_position(line, shape.data(), shape.size(), index.data());
      result.first_faults.push_back(message("{}: {}", {index, fault}));
    }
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
