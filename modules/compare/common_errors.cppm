// Judges the errors of a sample together: whether they share a scale or a shift that rounding cannot explain.
module weft.compare:common_errors;
import weft.prelude.standard;
import weft.reference;
import :evidence;
import :sample;

namespace weft {

/// A kernel may round one factor of all its results to bfloat, whatever their own type.
inline constexpr double usual_common_error = 0x1p-8;

/// Sets the scale and the shift of the evidence, for the sample alone.
void weigh_common_errors(const Judging& judging, const Sample& sample, Evidence& evidence);

} // namespace weft
