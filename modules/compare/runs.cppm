// Finds where a kernel's result varies from run to run.
export module weft.compare:runs;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :compare_passes;
import :compare_tensors;
import :comparison;
import :typed_judge;

export namespace weft::detail {

/// A `RunComparison`, for any form of comparison.
template <class Elements>
struct RunComparisonOf {
  int runs = 0;
  int varying_runs = 0; ///< Whose bits are not those of the first.
  /// The first run is the expected side. The actual one has, for each element, the last value that differed.
  Elements elements = {};
  std::string stray_writes = {}; ///< The report of the guards, if the output has any that are not intact.

  [[nodiscard]] bool passed() const { return varying_runs == 0 && stray_writes.empty(); }
  [[nodiscard]] std::string report() const {
    return (varying_runs == 0 ? message("all {} runs give the same bits\n", {runs})
                              : message("{} of {} later runs differ from the first\n{}",
                                        {varying_runs, runs - 1, elements.report()})) +
           stray_writes;
  }
};

using DynamicRunComparison = RunComparisonOf<DynamicComparison>;

DynamicRunComparison compare_runs(DynamicExecutor executor, const DynamicView& output, const OwnTypes& types,
                                  const std::function<void()>& run, int runs);

} // namespace weft::detail

export namespace weft {

/// The result of `compare_runs`.
template <std::size_t Rank>
struct [[nodiscard]] RunComparison : public detail::RunComparisonOf<Comparison<Rank>> {};

/// Calls `run`, which writes `output`, so many times, and waits for the device after each. Every run finds `output` as
/// it was before the first, so a kernel may add to it or work in place.
template <detail::NumberTensor Output, std::invocable Run>
RunComparison<detail::tensor_rank<const Output>> compare_runs(const Output& output, const Run& run, int runs = 10) {
  constexpr std::size_t rank = detail::tensor_rank<const Output>;
  using T = detail::ElementOf<const Output>;
  const auto executor = detail::default_executor<detail::SpaceOf<const Output>>();
  detail::prepare(executor, output);
  const detail::DynamicRunComparison found = detail::compare_runs(
      executor, detail::dynamic_view(output.view()),
      own_types_of<detail::PlatformOf<std::remove_const_t<decltype(executor)>>, T, T, Absent, Absent>(),
      [&] { static_cast<void>(run()); }, runs);
  return {{runs, found.varying_runs, Comparison<rank>{found.elements}, found.stray_writes}};
}

} // namespace weft
