// Finds where a kernel's result varies from run to run.
export module weft.testing:runs;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :compare;
import :comparison;
import :tolerance;

export namespace weft {

/// The result of `compare_runs`.
template <std::size_t Rank>
struct [[nodiscard]] RunComparison {
  int runs = 0;
  int varying_runs = 0; ///< Whose bits are not those of the first.
  /// The first run is the expected side. The actual one has, for each element, the last value that differed.
  Comparison<Rank> elements = {};

  [[nodiscard]] bool passed() const { return varying_runs == 0; }
  [[nodiscard]] std::string report() const {
    return passed() ? detail::message("all {} runs give the same bits\n", {runs})
                    : detail::message("{} of {} later runs differ from the first\n{}",
                                      {varying_runs, runs - 1, elements.report()});
  }
};

/// Calls `run`, which writes `output`, so many times, and waits for the device after each. Every run finds `output` as
/// it was before the first, so a kernel may add to it or work in place.
template <detail::NumberTensor Output, std::invocable Run>
RunComparison<detail::tensor_rank<const Output>> compare_runs(const Output& output, const Run& run, int runs = 10) {
  check(runs >= 2, "compare_runs: {} runs are too few to compare", runs);
  constexpr std::size_t rank = detail::tensor_rank<const Output>;
  using T = detail::ElementOf<const Output>;
  using Space = detail::SpaceOf<const Output>;
  const TensorView<T, rank, Space> written{const_cast<T*>(output.view().data()), output.view().layout()};
  const auto copy_of_output = [&] {
    Tensor<T, rank, Space> copy{written.shape()};
    copy_tensor(output, copy);
    return copy;
  };
  const auto initial = copy_of_output();
  const auto run_afresh = [&] {
    copy_tensor(initial, written);
    detail::synchronize_device();
    run();
    detail::synchronize_device();
  };

  run_afresh();
  const auto first = copy_of_output();
  auto varied = copy_of_output();
  RunComparison<rank> result{runs};
  for (int later = 1; later < runs; ++later) {
    run_afresh();
    if (compare(output, first, Bitwise{}).passed())
      continue;
    ++result.varying_runs;
    transform_tensor(output, first, varied, varied, [](T now, T before, T noted) {
      using Bytes = std::array<unsigned char, sizeof(T)>;
      bool differs = false;
      for (std::size_t at = 0; at < sizeof(T); ++at)
        differs = differs || std::bit_cast<Bytes>(now)[at] != std::bit_cast<Bytes>(before)[at];
      return differs ? now : noted;
    });
  }
  result.elements = compare(varied, first, Bitwise{});
  return result;
}

} // namespace weft
