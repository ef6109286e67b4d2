module;
#include <weft/kernel_stubs.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;

namespace weft {

void launch_common_sum(detail::DynamicExecutor executor, DataType type, bool keeps_axes, const ReduceRequest& request) {
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (CommonSum<SumReduction<T>>)
      detail::with_executor(executor, [&](const auto& on) {
        keeps_axes ? launch_reduction<T, true>(on, request, SumReduction<T>{})
                   : launch_reduction<T, false>(on, request, SumReduction<T>{});
      });
  });
}

} // namespace weft
