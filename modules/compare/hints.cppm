// Names a precision that explains a failure, and none that would only hide a bug.
module weft.compare:hints;
import weft.prelude.standard;
import :comparison;
import :sample;

namespace weft {

/// Returns the narrowest precision under which the comparison passes, of those whose rounding the errors look like.
[[nodiscard]] Hint find_hint(const Judging& judging, const Sample& sample, const ComparisonCore& core);

/// Returns a line that names the hint, as the caller would write it.
[[nodiscard]] std::string hint_text(const ComparisonCore& core);

} // namespace weft
