// Finds where a kernel's result varies from run to run.
export module weft.testing:runs;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :compare;
import :comparison;
import :tolerance;

export namespace weft::detail {

/// What the runs of a kernel wrote, packed.
struct Runs {
  DynamicTensor first;
  DynamicTensor varied; ///< For each element, the last value that differed from the first.
  int varying = 0;
};

Runs repeat_runs(const StreamRef* stream, const DynamicView& output, const std::function<void()>& run, int runs);
std::string runs_report(int runs, int varying, const std::string& of_elements);

} // namespace weft::detail

export namespace weft {

/// The result of `compare_runs`.
template <std::size_t Rank>
struct [[nodiscard]] RunComparison {
  int runs = 0;
  int varying_runs = 0; ///< Whose bits are not those of the first.
  /// The first run is the expected side. The actual one has, for each element, the last value that differed.
  Comparison<Rank> elements = {};

  [[nodiscard]] bool passed() const { return varying_runs == 0; }
  [[nodiscard]] std::string report() const { return detail::runs_report(runs, varying_runs, elements.report()); }
};

/// Calls `run`, which writes `output`, so many times, and waits for the device after each. Every run finds `output` as
/// it was before the first, so a kernel may add to it or work in place.
template <detail::NumberTensor Output, std::invocable Run>
RunComparison<detail::tensor_rank<const Output>> compare_runs(const Output& output, const Run& run, int runs = 10) {
  constexpr std::size_t rank = detail::tensor_rank<const Output>;
  using Space = detail::SpaceOf<const Output>;
  const auto executor = detail::default_executor<Space>();
  detail::prepare(executor, output);
  const detail::Runs found = detail::repeat_runs(
      detail::stream_of(executor), detail::dynamic_view(output.view()), [&] { static_cast<void>(run()); }, runs);
  const auto typed = [](const detail::DynamicTensor& tensor) {
    using T = const detail::ElementOf<const Output>;
    return TensorView<T, rank, detail::ScratchSpace<std::remove_const_t<decltype(executor)>>>{
        tensor.view().data<T>(), detail::layout_of<rank>(tensor.view())};
  };
  return {runs, found.varying, compare(executor, typed(found.varied), typed(found.first), Bitwise{})};
}

} // namespace weft
