// The rules by which an element passes.
export module weft.compare:tolerance;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// An element passes if `|actual - expected| <= absolute + relative * |expected|`, or if it is within `ulps` steps of
/// the expected value rounded to its type. Infinities must be equal. NaN fails unless both are and `matching_nans`.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  std::uint64_t ulps = 0;
  bool matching_nans = false;
};

/// An element passes if it has the bits of the expected one, which must be of its type.
struct Bitwise {};

/// An element passes if `|actual - expected|` is at most its element of `tensor`, which broadcasts.
template <TensorLike X>
struct Bounds {
  X& tensor;
  bool matching_nans = false;
};
template <class X>
Bounds(const X&, bool = false) -> Bounds<const X>;

/// Only elements where `tensor`, which broadcasts, is not zero are compared.
template <TensorLike X>
struct Mask {
  X& tensor;
};
template <class X>
Mask(const X&) -> Mask<const X>;

/// An element passes if its error is at most `factor` times the largest error of `baseline`, such as another kernel's
/// result. The bounds of a `Reference` then play no part.
template <TensorLike X>
struct NoWorseThan {
  X& baseline;
  double factor = 2;
};
template <class X>
NoWorseThan(const X&, double = 2) -> NoWorseThan<const X>;

/// Judges a tensor as a whole, by each field that is given. A wrong NaN or infinity always fails.
struct WholeTensor {
  std::optional<double> relative_norm_error = {}; ///< The most, in the 2-norm.
  std::optional<double> cosine = {};              ///< The least, of the angle between the tensors.
  /// The share of the elements that may fail their own rule. Left out, it is 0 if the call names a rule, and else 1.
  std::optional<double> mismatch_share = {};
};

/// What a report calls each axis, in the singular and in up to 31 bytes. An empty name is none.
template <std::size_t Rank>
struct AxisNames {
  std::string_view names[Rank];
};
template <class... Names>
AxisNames(const Names&...) -> AxisNames<sizeof...(Names)>;

/// Exact for integers, E8M0, fp6 and fp4, where a step is no small error. For other floats it allows a few roundings;
/// for a long sum, use the bounds of a reference.
template <Number T>
inline constexpr Tolerance default_tolerance = [] {
  using Real = detail::RealOf<T>;
  if constexpr (IntegerNumber<Real> || detail::value_bits<Real> < 8 || std::same_as<Real, Float8E8M0>)
    return Tolerance{};
  else if constexpr (std::same_as<Real, double>)
    return Tolerance{.absolute = 1e-12, .relative = 1e-12};
  else if constexpr (std::same_as<Real, float>)
    return Tolerance{.absolute = 1e-5, .relative = 1.3e-6};
  else
    return Tolerance{.absolute = std::max<double>(1e-5, std::numeric_limits<Real>::denorm_min()),
                     .relative = (sizeof(Real) == 2 ? 2.0 : 1.0) * std::numeric_limits<Real>::epsilon()};
}();

} // namespace weft
