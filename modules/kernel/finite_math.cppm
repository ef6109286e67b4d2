export module weft.kernel:finite_math;
import weft.prelude.standard;
import weft.core;

export namespace weft::detail {

/// Finite maths marks every parameter as finite, so this is then folded to false, as a kernel's own checks would be.
template <class... Kernel>
[[gnu::noinline]] bool are_nan_and_infinity(double nan, double infinity) {
  return __builtin_isnan(nan) && __builtin_isinf(infinity);
}

/// Throws if the source that makes a kernel assumes that there is no NaN or no infinity. A macro cannot tell, since a
/// module is compiled before its importer. `Kernel` keeps another source's copy from standing in.
template <class... Kernel>
void check_keeps_non_finite(const char* operation) {
  const volatile auto nan = std::bit_cast<double>(std::uint64_t{0x7ff8} << 48);
  const volatile auto infinity = std::bit_cast<double>(std::uint64_t{0x7ff0} << 48);
  check(are_nan_and_infinity<Kernel...>(nan, infinity),
        "{} needs NaN and infinity, which -ffast-math and -ffinite-math-only take from this source's kernels; "
        "add -fno-finite-math-only",
        operation);
}

} // namespace weft::detail
