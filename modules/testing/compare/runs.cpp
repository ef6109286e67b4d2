module;
#include <weft/kernel_stubs.hpp>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :lines;

namespace weft {

detail::Runs detail::repeat_runs(const StreamRef* stream, const DynamicView& output, const std::function<void()>& run,
                                 int runs) {
  check(runs >= 2, "compare_runs: {} runs are too few to compare", runs);
  const auto copy_of_output = [&] {
    DynamicTensor copy{output, scratch_space(stream)};
    copy_view(stream, output, copy.view());
    return copy;
  };
  const DynamicTensor initial = copy_of_output();
  const auto run_afresh = [&] {
    copy_view(stream, initial.view(), output);
    wait_for(stream);
    run();
    if (output.space != SpaceKind::host) {
      check_no_pending_error("compare_runs");
      synchronize_device(); // the kernel may be on any stream
    }
    return copy_of_output();
  };

  Runs found{run_afresh(), copy_of_output()};
  const DynamicTensor flag{sizeof(int), result_space(stream)};
  int* const differs = flag.view().data<int>();
  for (int later = 1; later < runs; ++later) {
    const DynamicTensor latest = run_afresh();
    *differs = 0;
    each_number(stream, output.numel(),
                [differs, size = output.element_bytes, now = latest.view().data<const std::byte>(),
                 first = found.first.view().data<const std::byte>(),
                 noted = found.varied.view().data<std::byte>()](Index element) {
                  bool is_same = true;
                  for (Index at = element * size; at < (element + 1) * size; ++at)
                    is_same = is_same && now[at] == first[at];
                  if (is_same)
                    return;
                  for (Index at = element * size; at < (element + 1) * size; ++at)
                    noted[at] = now[at];
                  __atomic_store_n(differs, 1, __ATOMIC_RELAXED);
                });
    wait_for(stream);
    found.varying += *differs;
  }
  return found;
}

std::string detail::runs_report(int runs, int varying, const std::string& of_elements) {
  return varying == 0 ? message("all {} runs give the same bits\n", {runs})
                      : message("{} of {} later runs differ from the first\n{}", {varying, runs - 1, of_elements});
}

} // namespace weft
