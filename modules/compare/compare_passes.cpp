// The kernels of compare for weft's own element types: one general pair, and more for the common types.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :any_judge;
import :float_judge;
import :narrow_judge;

namespace weft {
namespace {

/// Any integer of one byte is true where it is not zero.
using ByteMask = std::uint8_t;

template <class A, class E, class Bound = Absent, class MaskElement = Absent>
bool have_types(const ComparedViews& views) {
  bool bounds_match = !views.bounds;
  if constexpr (!std::same_as<Bound, Absent>)
    bounds_match = views.bounds && views.bounds->type == data_type_of<Bound>;
  bool masks_match = !views.mask;
  if constexpr (std::same_as<MaskElement, ByteMask>)
    masks_match = views.mask && views.mask->element_bytes == 1 && detail::is_integer(views.mask->type.value());
  return views.actual.type == data_type_of<A> && views.expected.type == data_type_of<E> && bounds_match && masks_match;
}

template <class... Types>
struct MeasuringJudge : std::type_identity<TypedJudge<Types...>> {};
template <class T>
  requires(sizeof(T) <= 2)
struct MeasuringJudge<T, T> : std::type_identity<NarrowJudge<T>> {};
template <FloatNumber A, FloatNumber E>
  requires(sizeof(E) > 2)
struct MeasuringJudge<A, E> : std::type_identity<FloatJudge<A, E>> {};
template <FloatNumber A>
struct MeasuringJudge<A, double, double> : std::type_identity<FloatJudge<A, double, double>> {};

template <class Judge>
void measure_by(ComparePasses& passes) {
  passes.measure_width = Judge::width;
  passes.measure = measure_with<EitherPlatform, Judge>;
}

/// Takes a first pass of the types' own, if the views hold them. The second pass runs only after a mismatch.
template <class... Types>
void speed_up_measuring(const ComparedViews& views, ComparePasses& passes) {
  if (!have_types<Types...>(views))
    return;
  measure_by<typename MeasuringJudge<Types...>::type>(passes);
}

std::size_t fastest_axis(const detail::DynamicView& view) {
  const auto pace = [&](std::size_t axis) {
    return view.shape[axis] > 1 ? detail::magnitude(view.strides[axis]) - 1 : -1;
  };
  std::size_t fastest = 0;
  for (std::size_t axis = 1; axis < view.rank(); ++axis)
    fastest = static_cast<std::uint64_t>(pace(axis)) < static_cast<std::uint64_t>(pace(fastest)) ? axis : fastest;
  return fastest;
}

/// A result type of most kernels, against itself, also under a mask, and against a reference.
template <class T>
void speed_up_result_type(const ComparedViews& views, ComparePasses& passes) {
  speed_up_measuring<T, T>(views, passes);
  speed_up_measuring<T, T, Absent, ByteMask>(views, passes);
  speed_up_measuring<T, double, double>(views, passes);
  if (!have_types<T, T>(views))
    return;
  passes.locate_width = TypedJudge<T, T>::width;
  passes.locate = locate_with<EitherPlatform, TypedJudge<T, T>>;
}

} // namespace

ComparePasses library_passes(const ComparedViews& views) {
  ComparePasses passes = passes_of<EitherPlatform, AnyJudge>();
  speed_up_result_type<float>(views, passes);
  // Finding a packet's place in a tile costs as much as judging it.
  if (have_types<float, float>(views) && fastest_axis(views.actual) != fastest_axis(views.expected))
    measure_by<LongPacketJudge<float, 16>>(passes);
  speed_up_result_type<Half>(views, passes);
  speed_up_result_type<BFloat16>(views, passes);
  speed_up_measuring<Half, float>(views, passes);
  speed_up_measuring<BFloat16, float>(views, passes);
  speed_up_measuring<float, double>(views, passes);
  speed_up_measuring<double, double>(views, passes);
  speed_up_measuring<std::complex<float>, std::complex<float>>(views, passes);
  speed_up_measuring<Float8E4M3, Float8E4M3>(views, passes);
  speed_up_measuring<Float8E5M2, Float8E5M2>(views, passes);
  speed_up_measuring<std::int8_t, std::int8_t>(views, passes);
  speed_up_measuring<std::uint8_t, std::uint8_t>(views, passes);
  if (have_types<bool, bool>(views))
    measure_by<NarrowJudge<std::uint8_t>>(passes);
  speed_up_measuring<std::int16_t, std::int16_t>(views, passes);
  speed_up_measuring<std::uint16_t, std::uint16_t>(views, passes);
  speed_up_measuring<std::int32_t, std::int32_t>(views, passes);
  speed_up_measuring<std::int64_t, std::int64_t>(views, passes);
  return passes;
}

} // namespace weft
