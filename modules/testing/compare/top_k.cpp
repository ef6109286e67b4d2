module weft.testing;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

/// An operand where the host can read it, packed.
class OnTheHost {
public:
  OnTheHost(const StreamRef* stream, const detail::DynamicOperand& operand)
      : OnTheHost{stream, interleave(stream, {&operand, 1}, operand.shape, {.input = DataType::float64})} {}

  [[nodiscard]] const ValueAndError* data() const { return cells_.view().data<const ValueAndError>(); }

private:
  OnTheHost(const StreamRef* stream, const detail::DynamicTensor& cells)
      : cells_{cells.view(), detail::result_space(stream)} {
    detail::copy_view(stream, cells.view(), cells_.view());
    detail::wait_for(stream);
  }

  detail::DynamicTensor cells_;
};

struct TopKLine {
  const ValueAndError* indices;
  const ValueAndError* scores;
  Index step;
  Index k;
  Index length;
  const TopKOptions& options;

  /// Returns a key by which a better score is larger, for one end of a score's bound.
  [[nodiscard]] std::pair<double, double> merit(Index at, double end) const {
    const double sign = options.largest ? 1 : -1;
    const auto [value, error] = scores[at * step];
    return detail::is_nan(value) ? std::pair{sign, 0.0}
                                 : std::pair{0.0, sign * value + end * (error + options.tolerance / 2)};
  }

  [[nodiscard]] std::string named(Index at) const {
    return detail::message("index {}, with the score {}", {at, scores[at * step].value});
  }

  /// Returns nothing if the line is right.
  [[nodiscard]] std::string fault() const {
    std::vector<bool> is_chosen(length);
    std::optional<Index> weakest;
    for (Index place = 0; place < k; ++place) {
      const double given = indices[place * step].value;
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

TopKComparison detail::compare_top_k(const StreamRef* stream, const DynamicOperand& indices,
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
  if (stream != nullptr)
    check_no_pending_error("compare_top_k");

  const OnTheHost chosen{stream, indices};
  const OnTheHost all{stream, scores};
  if (is_integer(scores.type.type))
    for (const ValueAndError& score : std::span{all.data(), static_cast<std::size_t>(element_count(scores.shape))})
      check(__builtin_fabs(score.value) < 0x1p53, "compare_top_k: integer scores must be below 2^53, but one is {}",
            score.value);
  const Index step = element_count(std::span{shape}.subspan(axis + 1));
  shape.erase(shape.begin() + static_cast<Index>(axis));
  TopKComparison result{element_count(shape)};
  for (Index line = 0; line < result.lines; ++line) {
    const auto start = [&](Index along) { return line / step * along * step + line % step; };
    const std::string fault =
        TopKLine{chosen.data() + start(k), all.data() + start(length), step, k, length, options}.fault();
    if (!fault.empty() && result.wrong_lines++ < Index{listed_mismatches}) {
      std::vector<Index> index(shape.size());
      split_position(line, shape.data(), shape.size(), index.data());
      result.first_faults.push_back(message("{}: {}", {index, fault}));
    }
  }
  return result;
}

std::string TopKComparison::report() const {
  std::string text = passed() ? detail::message("all {} lines are right\n", {lines})
                              : detail::message("{} of {} lines are wrong\n", {wrong_lines, lines});
  for (const std::string& fault : first_faults)
    text += "  " + fault + "\n";
  return text;
}

} // namespace weft
