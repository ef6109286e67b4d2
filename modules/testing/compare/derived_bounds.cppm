// A reference's bounds for another precision than its own.
module weft.testing:derived_bounds;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

// Each returns new bounds where the executor can read them. The views lie there too, and are packed alike.

/// `bounds - errors`, and at least 0.
detail::DynamicTensor narrowed_bounds(const StreamRef* stream, const detail::DynamicView& bounds,
                                      const detail::DynamicView& errors);

/// `bounds` plus what so much more unit roundoff adds, by the `ErrorGains` of each element.
detail::DynamicTensor widened_bounds(const StreamRef* stream, const detail::DynamicView& bounds,
                                     const detail::DynamicView& gains, double accumulator, double input);

} // namespace weft
