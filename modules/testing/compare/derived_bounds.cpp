module;
#include <weft/kernel_stubs.hpp>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :derived_bounds;

namespace weft {
namespace {

using detail::DynamicTensor;
using detail::DynamicView;

template <class Other>
DynamicTensor derive(const StreamRef* stream, const DynamicView& bounds, const DynamicView& other,
                     const auto& function) {
  DynamicTensor result{bounds, detail::scratch_space(stream)};
  detail::with_executor(stream, [&]<class E>(const E& executor) {
    const auto row = [&]<class T>(T* data) {
      return TensorView<T, 1, detail::ScratchSpace<E>>{data, Layout{Extent{bounds.numel()}}};
    };
    transform_tensor(executor, row(bounds.data<const double>()), row(other.data<const Other>()),
                     row(result.view().data<double>()), function);
  });
  return result;
}

} // namespace

DynamicTensor narrowed_bounds(const StreamRef* stream, const DynamicView& bounds, const DynamicView& errors) {
  return derive<double>(stream, bounds, errors,
                        [](double bound, double error) { return bound > error ? bound - error : 0; });
}

DynamicTensor widened_bounds(const StreamRef* stream, const DynamicView& bounds, const DynamicView& gains,
                             double accumulator, double input) {
  return derive<ErrorGains>(stream, bounds, gains, [=](double bound, ErrorGains gain) {
    constexpr double rounded_down = 1 - 0x1p-8;
    return bound + rounded_down * (accumulator * gain.per_accumulator_unit + input * gain.per_input_unit);
  });
}

} // namespace weft
