export module weft.testing:compare;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import :locate_errors;
import :measure_errors;
import :pair_reader;
import :comparison;
import :reference;
import :tolerance;
import :locations;

namespace weft {

template <template <class> class Option, class T>
inline constexpr bool is_option = false;
template <template <class> class Option, class X>
inline constexpr bool is_option<Option, Option<X>> = true;

/// Returns the tensor of the option of a kind where the executor can read it: a view, an uploaded copy, or `Absent`.
template <template <class> class Option>
Absent option_tensor(const auto& /*executor*/) {
  return {};
}

template <template <class> class Option, Executor On, class First>
auto option_tensor(const On& executor, const First& first, const auto&... rest) {
  if constexpr (!is_option<Option, First>) {
    return option_tensor<Option>(executor, rest...);
  } else if constexpr (!std::same_as<On, Cpu> && OnHost<std::remove_cvref_t<decltype(first.tensor)>>) {
    return to_device(executor, first.tensor);
  } else {
    detail::prepare(executor, first.tensor);
    return first.tensor.view();
  }
}

template <class Held, std::size_t Rank>
auto option_view(const Held& held, const Extent<Rank>& shape) {
  if constexpr (std::same_as<Held, Absent>)
    return held;
  else
    return broadcast_to(held.view(), shape);
}

template <class View>
struct ElementOrAbsent : std::type_identity<typename View::value_type> {};
template <>
struct ElementOrAbsent<Absent> : std::type_identity<Absent> {};

/// The first mismatches, then the worst.
using WantedPositions = detail::InlineVector<Index, listed_mismatches + 1>;

template <Executor On, class Actual, class Expected, class BoundsView, class MaskView>
class Comparer {
  static constexpr std::size_t rank = Actual::rank;
  using A = Actual::value_type;
  using E = Expected::value_type;
  using Reader = PairReader<A, E, typename ElementOrAbsent<BoundsView>::type, typename ElementOrAbsent<MaskView>::type>;
  static constexpr bool has_bounds = !std::same_as<BoundsView, Absent>;
  template <class T>
  using Scratch = Buffer<T, detail::ScratchSpace<On>>;
  template <class T>
  using Readable = Buffer<T, detail::ResultSpace<On>>;

public:
  const On& executor;
  Actual actual;
  Expected expected;
  BoundsView bounds;
  MaskView mask;
  Rule rule;
  Shard<rank> shard;

  [[nodiscard]] Comparison<rank> run() const {
    static_cast<void>(detail::positions_in_whole("compare", actual.shape(), shard));
    // The kernels compute positions a thousand steps past the end.
    check(numel(shard.whole) <= Index{1} << 52, "compare: the shape {} has more than 2^52 elements", shard.whole);
    Comparison<rank> result;
    ComparisonAccess::shape(result) = shard.whole;
    const detail::ExecutorScope scope{detail::stream_of(executor)};
    if (actual.numel() > 0)
      ComparisonAccess::core(result).statistics = measure();
    if (!result.passed())
      locate(ComparisonAccess::core(result), ComparisonAccess::axes(result));
    return result;
  }

private:
  /// Enough to fill any GPU, and the same on all, so that sums round alike. No block counts past 2^31.
  static Index blocks_for(const Reader& reader) {
    const Index packets = reader.map.packets;
    return std::max(std::min<Index>(ceil_div(packets, Index{4} * block_threads), 4096), packets >> 26);
  }

  [[nodiscard]] Reader reader_with(const detail::Operand& positions) const {
    static constexpr Strides<rank> nowhere;
    const auto operand = []<class View>(const View& view) {
      if constexpr (std::same_as<View, Absent>)
        return detail::Operand{.strides = nowhere.data()};
      else
        return detail::operand_of(view);
    };
    const detail::Operand operands[] = {operand(actual), operand(expected), operand(bounds), operand(mask),
                                        positions.strides != nullptr ? positions : operand(Absent{})};
    auto shape = detail::gpu_packet_shape(Reader::width);
    shape.alignment = 0; // the order of the sums must not depend on an address
    return {rule,
            detail::map_packets<Reader::operands>(detail::make_loop({actual.shape().data(), rank}, operands), shape)};
  }

  template <class T>
  static auto view_of(T& buffer) {
    return TensorView<typename T::value_type, 1, typename T::Space>{buffer.data(), Layout{Extent{buffer.size()}}};
  }

  /// Runs `launch(scratch)` on a device copy of `values`, and copies it back.
  template <class T>
  void with_scratch_copy(Readable<T>& values, const auto& launch) const {
    Scratch<T> scratch{values.size()};
    copy_tensor(executor, view_of(values), view_of(scratch));
    launch(scratch.data());
    copy_tensor(executor, view_of(scratch), view_of(values));
    detail::wait_for(executor);
  }

  [[nodiscard]] ErrorStatistics measure() const {
    using Kernel = MeasureKernel<Reader>;
    Reader reader = reader_with({});
    const Index blocks = blocks_for(reader);
    reader.set_step(blocks * block_threads, reader.map);
    Readable<typename Kernel::Squares> squares{static_cast<std::size_t>(blocks)};
    Readable<std::uint64_t> counts{std::size_t{Kernel::counters} + Kernel::records};
    for (std::uint64_t& count : counts)
      count = 0;
    with_scratch_copy(counts, [&](std::uint64_t* totals) {
      detail::launch(executor, {blocks, Kernel::shared_bytes}, Kernel{reader, squares.data(), totals});
    });

    typename Kernel::Squares total;
    for (const auto& part : squares)
      total = {total.errors + part.errors, total.expected + part.expected};
    const auto count = [&](std::size_t counter) { return static_cast<Index>(counts[counter]); };
    const auto record = [&](std::size_t which) { return std::bit_cast<double>(counts[Kernel::counters + which]); };
    ErrorStatistics statistics{count(Kernel::not_finite),
                               count(Kernel::mismatches),
                               count(Kernel::actual_nans),
                               count(Kernel::expected_nans),
                               count(Kernel::actual_infinities),
                               count(Kernel::expected_infinities),
                               record(Kernel::largest_error),
                               record(Kernel::largest_relative),
                               record(Kernel::largest_expected),
                               total.errors,
                               total.expected};
    for (std::size_t bucket = 0; bucket < ErrorStatistics::ulp_buckets; ++bucket)
      statistics.compared += statistics.ulp_histogram[bucket] = count(bucket);
    return statistics;
  }

  void locate(ComparisonCore& core, AxisCounts* axes) const {
    using Kernel = LocateKernel<Reader, rank>;
    using Found = Kernel::Found;
    const Layout<rank> whole{shard.whole};
    Reader reader = reader_with({whole(shard.origin), 1, whole.strides().data()});
    const WholeAxes<rank> decoder{whole, reader.map.x.strides[4]};
    reader.set_step(block_threads, reader_with({}).map);
    const Index blocks = std::min(blocks_for(reader), detail::plan_limits().launch_blocks);
    Readable<WorstMismatch> worst_of_blocks{static_cast<std::size_t>(blocks)};
    Readable<Found> results{1};
    Found& found = results[0] = {};
    found.locations.list_below(whole.numel());
    with_scratch_copy(results, [&](Found* on_device) {
      const FastDivisor<std::uint64_t> tile{static_cast<std::uint64_t>(reader.map.x.tile)};
      detail::launch(executor, {blocks, Kernel::shared_bytes},
                     Kernel{reader, tile, decoder, on_device, worst_of_blocks.data()});
    });
    found.locations.report(decoder, core, axes);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      axes[axis].first = found.box[axis].first;
      axes[axis].last = found.box[axis].last;
    }

    WorstMismatch worst;
    for (const WorstMismatch& candidate : worst_of_blocks)
      worst = WorstMismatch::of(worst, candidate);
    WantedPositions wanted;
    for (Index at = 0; at < std::min<Index>(core.statistics.mismatches, listed_mismatches); ++at)
      wanted.push_back(found.locations.first[at]);
    wanted.push_back(worst.position);
    core.first = fetch(decoder, wanted);
    core.worst = core.first.back();
    core.first.pop_back();
  }

  [[nodiscard]] auto fetch(const WholeAxes<rank>& decoder, const WantedPositions& wanted) const {
    Readable<A> actuals{wanted.size()};
    Readable<E> expecteds{wanted.size()};
    Readable<std::conditional_t<has_bounds, typename ElementOrAbsent<BoundsView>::type, double>> limits{wanted.size()};
    decltype(ComparisonCore::first) listed;
    for (const Index position : wanted) {
      Extent<rank> index;
      for (std::size_t axis = 0; axis < rank; ++axis)
        index[axis] = decoder.axes[axis].index_at(position) - shard.origin[axis];
      const auto read = [&](const auto& view, auto& values) {
        copy_tensor(executor, view.as_strided(Extent<0>{}, {}, view.layout()(index)),
                    select(view_of(values), 0, static_cast<Index>(listed.size())));
      };
      read(actual, actuals);
      read(expected, expecteds);
      if constexpr (has_bounds)
        read(bounds, limits);
      listed.push_back({position, 0, 0, 0, 0, {}, {}});
    }
    detail::wait_for(executor);

    for (std::size_t at = 0; at < listed.size(); ++at) {
      listed[at].actual = convert<std::complex<double>>(actuals[at]).real();
      listed[at].expected = convert<std::complex<double>>(expecteds[at]).real();
      const Verdict verdict = judge(actuals[at], expecteds[at], {}, 0);
      listed[at].error = verdict.error;
      if (verdict.finite && !rule.by_bits && rule.tolerance.ulps == 0)
        listed[at].allowed = rule.tolerance.absolute + rule.tolerance.relative * verdict.size +
                             (has_bounds ? convert<double>(limits[at]) : 0);
      detail::number_text(actuals[at]).copy(listed[at].actual_text.data(), sizeof(ValueText) - 1);
      detail::number_text(expecteds[at]).copy(listed[at].expected_text.data(), sizeof(ValueText) - 1);
    }
    return listed;
  }
};

/// Added to `Bounds`.
struct Slack {
  Tolerance tolerance;
};

template <class T>
concept Criterion = std::same_as<T, Tolerance> || std::same_as<T, Bitwise> || is_option<Bounds, T>;

/// At most one of `Tolerance`, `Bitwise` and `Bounds`; a `Mask`; a `Shard`.
template <class T, std::size_t Rank>
concept CompareOption = Criterion<T> || is_option<Mask, T> || std::same_as<T, Shard<Rank>> || std::same_as<T, Slack>;

} // namespace weft

export namespace weft {

/// Compares two tensors of any layouts and types, and waits for the result. Unequal shapes throw. Without a criterion,
/// the looser of the two types' `default_tolerance` holds. On a stream, a host tensor is uploaded first.
template <Executor On, detail::NumberTensor Actual, detail::NumberTensor Expected,
          CompareOption<detail::tensor_rank<const Actual>>... Options>
Comparison<detail::tensor_rank<const Actual>> compare(const On& executor, const Actual& actual,
                                                      const Expected& expected, const Options&... options) {
  constexpr std::size_t rank = detail::tensor_rank<const Actual>;
  using A = detail::ElementOf<const Actual>;
  using E = detail::ElementOf<const Expected>;
  static_assert(rank == detail::tensor_rank<const Expected>, "compare takes two tensors of one rank");
  static_assert((0 + ... + Criterion<Options>) <= 1, "compare takes only one of Tolerance, Bitwise and Bounds");
  static_assert(std::same_as<A, E> || !(std::same_as<Options, Bitwise> || ...),
                "only tensors of one type can have the same bits");
  const Extent<rank> shape = actual.view().shape();
  check(shape == expected.view().shape(), "compare: the actual tensor has the shape {} and the expected one {}", shape,
        expected.view().shape());

  constexpr bool uploads = !std::same_as<On, Cpu>;
  if constexpr (uploads && OnHost<Actual>) {
    return compare(executor, to_device(executor, actual), expected, options...);
  } else if constexpr (uploads && OnHost<Expected>) {
    return compare(executor, actual, to_device(executor, expected), options...);
  } else {
    Rule rule{default_tolerance<A>.relative >= default_tolerance<E>.relative ? default_tolerance<A>
                                                                             : default_tolerance<E>};
    Shard<rank> shard{shape};
    [[maybe_unused]] const auto apply = [&]<class Option>([[maybe_unused]] const Option& option) {
      if constexpr (std::same_as<Option, Tolerance>)
        rule.tolerance = option;
      else if constexpr (is_option<Bounds, Option>)
        rule.tolerance = {.matching_nans = option.matching_nans};
      else if constexpr (std::same_as<Option, Slack>)
        rule.tolerance = option.tolerance;
      else if constexpr (std::same_as<Option, Bitwise>)
        rule.by_bits = true;
      else if constexpr (std::same_as<Option, Shard<rank>>)
        shard = option;
    };
    (apply(options), ...);
    check(rule.tolerance.absolute >= 0 && rule.tolerance.relative >= 0,
          "compare: the tolerances {} and {} must not be negative or NaN", rule.tolerance.absolute,
          rule.tolerance.relative);

    detail::prepare(executor, actual, expected);
    const auto held_bounds = option_tensor<Bounds>(executor, options...);
    const auto held_mask = option_tensor<Mask>(executor, options...);
    const auto bounds = option_view(held_bounds, shape);
    const auto mask = option_view(held_mask, shape);
    return Comparer<On, TensorView<const A, rank, detail::SpaceOf<const Actual>>,
                    TensorView<const E, rank, detail::SpaceOf<const Expected>>, std::remove_const_t<decltype(bounds)>,
                    std::remove_const_t<decltype(mask)>>{executor, actual.view(), expected.view(), bounds, mask,
                                                         rule,     shard}
        .run();
  }
}

/// Holds each element to the reference's own bound.
template <detail::NumberTensor Actual, std::size_t Rank, class Space>
Comparison<Rank> compare(const Executor auto& executor, const Actual& actual, const Reference<Rank, Space>& reference,
                         const auto&... options) {
  Slack slack;
  if constexpr (FloatNumber<detail::ElementOf<const Actual>>)
    slack.tolerance = further_rounding(data_type_of<detail::ElementOf<const Actual>>, reference.output);
  return compare(executor, actual, reference.values, Bounds{reference.bounds}, slack, options...);
}

/// Runs on the `Cpu` if the host can reach both and one is a host tensor, and else on the current stream.
template <detail::NumberTensor Actual, class Expected>
auto compare(const Actual& actual, const Expected& expected, const auto&... options) {
  return compare(detail::executor_between<detail::SpaceOf<const Actual>, typename Expected::Space>(), actual, expected,
                 options...);
}

} // namespace weft
