// copy_tensor on permutations of packed tensors, beside a memcpy of the same size.
#include "support/arguments.hpp"
#include "support/cases.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <format>
#include <iostream>
#include <vector>
import weft;

namespace {

constexpr std::size_t rank = benchmarks::max_case_rank;

struct Options {
  std::string cases;
  std::string type = "f32";
  std::uint64_t random = 0;
  std::uint64_t seed = 1;
  bool cpu = false;
  bool plans = false;
  bool json = false;
};

/// Different at nearly any two offsets, so that a misplaced element shows.
template <class Word>
constexpr Word value_at(weft::Index offset) {
  return static_cast<Word>(static_cast<std::uint64_t>(offset) * 0x9e37'79b9'7f4a'7c15 >> 32);
}

/// Returns the source's layout, permuted, with leading axes of length 1 up to the benchmark's one rank.
weft::Layout<rank> permuted_source(const benchmarks::Transposition& transposition) {
  const std::size_t added = rank - transposition.shape.size();
  weft::Extent<rank> shape;
  weft::Extent<rank> order;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = axis < added ? 1 : transposition.shape[axis - added];
    order[axis] = static_cast<weft::Index>(axis < added ? axis : transposition.order[axis - added] + added);
  }
  return weft::permute(weft::Layout{shape}, order);
}

template <class Word, class Space>
void verify(const auto& executor, const weft::Tensor<Word, rank, Space>& result, const weft::Layout<rank>& source) {
  weft::Tensor<unsigned, 0, Space> wrong{weft::Extent<0>{}};
  weft::clear_tensor_buffer(executor, wrong);
  weft::tensor_foreach(executor, result.shape(),
                       [view = result.view(), source, count = wrong.data()](const auto& index) {
                         if (view[index] != value_at<Word>(source(index)))
                           weft::atomic_add(count, 1U);
                       });
  const unsigned count = *weft::to_host(wrong).data();
  weft::check(count == 0, "{} elements are wrong for the source {}", count, source);
}

template <class Word, class Space>
void run_cases(const auto& executor, const Options& options) {
  const auto cases = options.random > 0 ? benchmarks::draw_transpositions(options.random, options.seed, sizeof(Word))
                                        : benchmarks::read_transpositions(options.cases);
  weft::TimingTable table;
  std::vector<double> shares;
  for (const benchmarks::Transposition& transposition : cases) {
    const weft::Layout layout = permuted_source(transposition);
    weft::Tensor<Word, rank, Space> source{layout};
    weft::Tensor<Word, rank, Space> result{layout.shape()};
    weft::fill_tensor_buffer(executor, source, [](weft::Index offset) { return value_at<Word>(offset); });
    const weft::TimerOptions timer{.bytes = 2 * source.buffer().size_bytes(),
                                   .time_limit = std::chrono::milliseconds{200}};

    const auto as_source = result.as_strided(source.shape(), source.strides());
    const weft::Timing memcpy = weft::measure(executor, timer, [&] { weft::copy_tensor(executor, source, as_source); });
    const weft::Timing timing = weft::measure(executor, timer, [&] { weft::copy_tensor(executor, source, result); });
    verify(executor, result, layout);

    table.add(transposition.name(), timing, memcpy);
    shares.push_back(timing.share_of(memcpy));
    if (options.plans)
      std::cerr << transposition.name() << ": " << weft::describe_copy_plan(source, result) << '\n';
    if constexpr (std::same_as<Space, weft::DeviceSpace>)
      weft::default_pool().trim(std::size_t{4} << 30);
  }

  double log_sum = 0;
  for (const double share : shares)
    log_sum += std::log(share);
  std::cout << (options.json ? table.json() : table.text());
  (options.json ? std::cerr : std::cout) << std::format(
      "{} cases of {}, all verified: geometric mean {:.3f}, worst {:.3f} of memcpy\n", shares.size(), options.type,
      std::exp(log_sum / static_cast<double>(shares.size())), std::ranges::min(shares));
}

template <class Word>
void run_on_platform(const Options& options) {
  if (options.cpu)
    run_cases<Word, weft::HostSpace>(weft::Cpu{}, options);
  else
    run_cases<Word, weft::DeviceSpace>(weft::current_stream(), options);
}

void run(const Options& options) {
  weft::check(options.cases.empty() != (options.random == 0), "give either a file of cases or --random COUNT");
  // A copy moves bits, so integers of the same size stand in for the floats, and compare exactly.
  if (options.type == "f32")
    run_on_platform<std::uint32_t>(options);
  else if (options.type == "f16")
    run_on_platform<std::uint16_t>(options);
  else if (options.type == "u8")
    run_on_platform<std::uint8_t>(options);
  else
    weft::check(false, "--type is {}; it must be f32, f16 or u8", options.type);
}

} // namespace

int main(int argc, char** argv) {
  Options options;
  return benchmarks::run(argc, argv, "Permutes tensors, as a share of memcpy.",
                         {{"cases", &options.cases, "A file of shapes and permutations"},
                          {"--type", &options.type, "f32, f16 or u8"},
                          {"--random", &options.random, "Draw this many cases instead"},
                          {"--seed", &options.seed, "The seed of those"},
                          {"--cpu", &options.cpu, "Run on the Cpu platform"},
                          {"--plans", &options.plans, "Print each plan"},
                          {"--json", &options.json, "Print JSON"}},
                         [&] { run(options); });
}
