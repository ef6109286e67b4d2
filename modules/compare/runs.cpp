module;
#include <weft/kernel_stubs.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;

namespace weft {

detail::DynamicRunComparison detail::compare_runs(DynamicExecutor executor, const DynamicView& output,
                                                  const OwnTypes& types, const std::function<void()>& run, int runs) {
  check(runs >= 2, "compare_runs: {} runs are too few to compare", runs);
  const auto copy_of_output = [&] {
    DynamicTensor copy{output, scratch_space(executor)};
    copy_view(executor, output, copy.view());
    return copy;
  };
  const DynamicTensor initial = copy_of_output();
  const auto run_afresh = [&] {
    copy_view(executor, initial.view(), output);
    wait_for(executor);
    run();
    if (output.space != SpaceKind::host) {
      check_no_pending_error("compare_runs");
      synchronize_device(); // the kernel may be on any stream
    }
    return copy_of_output();
  };

  const DynamicTensor earliest = run_afresh();
  const DynamicTensor varied = copy_of_output();
  int varying_runs = 0;
  const DynamicTensor flag{sizeof(int), result_space(executor)};
  int* const differs = flag.view().data<int>();
  for (int later = 1; later < runs; ++later) {
    const DynamicTensor latest = run_afresh();
    *differs = 0;
    each_number(executor, output.numel(),
                [differs, size = output.element_bytes, now = latest.view().data<const std::byte>(),
                 first = earliest.view().data<const std::byte>(),
                 noted = varied.view().data<std::byte>()](Index element) {
                  bool is_same = true;
                  for (Index at = element * size; at < (element + 1) * size; ++at)
                    is_same = is_same && now[at] == first[at];
                  if (is_same)
                    return;
                  for (Index at = element * size; at < (element + 1) * size; ++at)
                    noted[at] = now[at];
                  __atomic_store_n(differs, 1, __ATOMIC_RELAXED);
                });
    wait_for(executor);
    varying_runs += *differs;
  }
  CompareCall call;
  call.actual = varied.view();
  call.expected = earliest.view();
  call.by_bits = true;
  call.own_types = types;
  return {runs, varying_runs, call.run(executor), stray_writes_around(executor, output)};
}

} // namespace weft
