// Runs a comparison of any rank and types: a pass that measures and, after a mismatch, one that locates.
module weft.testing;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using detail::block_threads;
using detail::DynamicTensor;
using detail::DynamicView;

/// Counters that the host sets and reads, with a copy in the executor's own memory for a kernel's atomics.
template <class T>
class Counters {
public:
  /// They start as zeros.
  Counters(const StreamRef* stream, std::size_t bytes)
      : stream_{stream}, readable_{bytes, detail::result_space(stream)} {
    __builtin_memset(readable_.view().data(), 0, bytes);
  }

  [[nodiscard]] T* on_host() const { return readable_.view().template data<T>(); }

  /// Calls `launch(counters)`, and waits for what the kernel makes of them.
  void update(const auto& launch) const {
    const DynamicTensor scratch{readable_.view(), detail::scratch_space(stream_)};
    detail::copy_view(stream_, readable_.view(), scratch.view());
    launch(scratch.view().template data<T>());
    detail::copy_view(stream_, scratch.view(), readable_.view());
    detail::wait_for(stream_);
  }

private:
  const StreamRef* stream_;
  DynamicTensor readable_;
};

class Comparer {
public:
  Comparer(const StreamRef* stream, const CompareRequest& request, const ComparePasses& passes)
      : stream_{stream}, request_{request}, passes_{passes},
        views_{readable(request.views.actual), readable(request.views.expected)} {
    if (request.views.bounds)
      views_.bounds = readable(*request.views.bounds);
    if (request.views.mask)
      views_.mask = readable(*request.views.mask);
  }

  [[nodiscard]] ErrorStatistics measure() const {
    using Plan = MeasurePlan;
    const auto map = map_of(passes_.measure_width, std::nullopt);
    const Index blocks = blocks_for(map);
    const DynamicTensor square_memory{blocks * sizeof(Plan::Squares), detail::result_space(stream_)};
    const std::span squares{square_memory.view().data<Plan::Squares>(), static_cast<std::size_t>(blocks)};
    const Counters<std::uint64_t> totals{stream_,
                                         (std::size_t{Plan::counters} + Plan::records) * sizeof(std::uint64_t)};
    totals.update([&](std::uint64_t* counters) {
      passes_.measure(stream_, views_, blocks, {reader_of(map, blocks * block_threads, map), squares.data(), counters});
    });

    const auto count = [&](std::size_t counter) { return static_cast<Index>(totals.on_host()[counter]); };
    const auto record = [&](std::size_t which) { return std::bit_cast<double>(count(Plan::counters + which)); };
    ErrorStatistics statistics{.compared = count(Plan::not_finite),
                               .mismatches = count(Plan::mismatches),
                               .actual_nans = count(Plan::actual_nans),
                               .expected_nans = count(Plan::expected_nans),
                               .actual_infinities = count(Plan::actual_infinities),
                               .expected_infinities = count(Plan::expected_infinities),
                               .largest_absolute_error = record(Plan::largest_error),
                               .largest_relative_error = record(Plan::largest_relative),
                               .largest_expected = record(Plan::largest_expected)};
    for (const Plan::Squares& part : squares) {
      statistics.error_squares += part.errors;
      statistics.expected_squares += part.expected;
    }
    for (std::size_t bucket = 0; bucket < ErrorStatistics::ulp_buckets; ++bucket) {
      statistics.ulp_histogram[bucket] = count(bucket);
      statistics.compared += count(bucket);
    }
    return statistics;
  }

  void locate(const DynamicView& positions, ComparisonCore& core, AxisCounts* axes) const {
    using Found = LocatePlan::Found;
    const auto map = map_of(passes_.locate_width, positions);
    const WholeAxes whole{request_.shard.whole, map.x.strides[position_operand]};
    const Index blocks = std::min(blocks_for(map), detail::plan_limits().launch_blocks);
    const DynamicTensor worst_memory{blocks * sizeof(WorstMismatch), detail::result_space(stream_)};
    const std::span worst_of_blocks{worst_memory.view().data<WorstMismatch>(), static_cast<std::size_t>(blocks)};
    const Counters<Found> results{stream_, LocatePlan::bytes_of<Found>(whole.rank)};
    Found& found = *results.on_host();
    found = {};
    found.locations.list_below(detail::element_count(request_.shard.whole));
    results.update([&](Found* counters) {
      const FastDivisor<std::uint64_t> tile{static_cast<std::uint64_t>(map.x.tile)};
      passes_.locate(stream_, views_, blocks,
                     {reader_of(map, block_threads, map_of(passes_.locate_width, std::nullopt)), tile, whole, counters,
                      worst_of_blocks.data()});
    });

    found.locations.report(whole, core, axes);
    for (std::size_t axis = 0; axis < whole.rank; ++axis) {
      axes[axis].first = found.box[axis].first;
      axes[axis].last = found.box[axis].last;
    }
    WorstMismatch worst;
    for (const WorstMismatch& candidate : worst_of_blocks)
      worst = WorstMismatch::of(worst, candidate);
    std::vector<Index> wanted(found.locations.first,
                              found.locations.first + std::min<Index>(core.statistics.mismatches, listed_mismatches));
    wanted.push_back(worst.position);
    core.first = list(wanted);
    core.worst = core.first.back();
    core.first.pop_back();
  }

private:
  using PairMap = detail::PacketMap<pair_operands>;

  DynamicView readable(const DynamicView& view) { return uploads_.emplace_back(stream_, view).view(); }

  /// Enough to fill any GPU, and the same on all, so that sums round alike. No block counts past 2^31.
  static Index blocks_for(const PairMap& map) {
    return std::max(std::min<Index>(ceil_div(map.packets, Index{4} * block_threads), 4096), map.packets >> 26);
  }

  [[nodiscard]] PairMap map_of(Index width, const std::optional<DynamicView>& positions) const {
    static constexpr Index nowhere[max_compared_rank]{};
    const auto optional = [](const std::optional<DynamicView>& view) {
      return view ? detail::operand_of(*view) : detail::Operand{.strides = nowhere};
    };
    const detail::Operand operands[pair_operands] = {detail::operand_of(views_.actual),
                                                     detail::operand_of(views_.expected), optional(views_.bounds),
                                                     optional(views_.mask), optional(positions)};
    auto shape = detail::gpu_packet_shape(width);
    shape.alignment = 0; // the order of the sums must not depend on an address
    return detail::map_packets<pair_operands>(detail::make_loop(views_.actual.shape, operands), shape);
  }

  /// `values` is the map without the positions, which may cut tensors that are each one row into tiles.
  [[nodiscard]] PairReader reader_of(const PairMap& map, Index step, const PairMap& values) const {
    PairReader reader{request_.rule, map, static_cast<std::uint32_t>(step)};
    for (std::size_t operand = 0; operand < pair_operands; ++operand)
      reader.leaps[operand] = step * map.width * map.x.strides[operand];
    const Index actual_stride = values.x.strides[actual_operand];
    const bool dense = values.flat && actual_stride == views_.actual.element_bytes &&
                       values.x.strides[expected_operand] == views_.expected.element_bytes;
    if (map.flat || dense)
      reader.prefetch_limit = values.addresses[actual_operand] + (values.packets - 1) * values.width * actual_stride;
    return reader;
  }

  /// Queues the copy of a view's elements at positions of the whole to where the host can read them.
  [[nodiscard]] DynamicTensor fetch(const DynamicView& view, const std::vector<Index>& positions) const {
    DynamicTensor elements{view.as_strided({std::ssize(positions)}, {1}), detail::result_space(stream_)};
    std::vector<Index> index(view.rank());
    for (Index slot = 0; slot < std::ssize(positions); ++slot) {
      detail::split_position(positions[slot], request_.shard.whole.data(), index.size(), index.data());
      for (std::size_t axis = 0; axis < index.size(); ++axis)
        index[axis] -= request_.shard.origin[axis];
      detail::copy_view(stream_, view.element(index), elements.view().element({&slot, 1}));
    }
    return elements;
  }

  [[nodiscard]] decltype(ComparisonCore::first) list(const std::vector<Index>& positions) const {
    std::vector fetched{fetch(views_.actual, positions), fetch(views_.expected, positions)};
    if (views_.bounds)
      fetched.push_back(fetch(*views_.bounds, positions));
    detail::wait_for(stream_);

    const Rule& rule = request_.rule;
    decltype(ComparisonCore::first) listed;
    for (Index slot = 0; slot < std::ssize(positions); ++slot) {
      PairPlace place{{}, 1};
      for (std::size_t operand = 0; operand < fetched.size(); ++operand)
        place.addresses[operand] = fetched[operand].view().element({&slot, 1}).address;
      const DescribedPair pair = passes_.describe(views_, place);
      ListedMismatch mismatch{positions[slot], pair.actual, pair.expected, pair.exact.error, 0, {}, {}};
      if (pair.exact.finite && !rule.by_bits && rule.tolerance.ulps == 0)
        mismatch.allowed = rule.tolerance.absolute + rule.tolerance.relative * pair.exact.size + pair.bound;
      pair.actual_text.copy(mismatch.actual_text.data(), sizeof(ValueText) - 1);
      pair.expected_text.copy(mismatch.expected_text.data(), sizeof(ValueText) - 1);
      listed.push_back(mismatch);
    }
    return listed;
  }

  const StreamRef* stream_;
  const CompareRequest& request_;
  const ComparePasses& passes_;
  std::vector<detail::ReadableView> uploads_;
  ComparedViews views_;
};

} // namespace

WholeAxes::WholeAxes(std::span<const Index> shape, Index step) : rank{static_cast<std::uint32_t>(shape.size())} {
  const std::vector<Index> strides = detail::packed_strides(shape);
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    const Index length = shape[axis];
    axes[axis] = {FastDivisor<std::uint64_t>(strides[axis]), FastDivisor<std::uint64_t>(length),
                  bin_shift(length, axis_bins), bin_shift(length, axis + 1 == rank ? map_columns : map_rows)};
    if (length > 1 && strides[axis] == detail::magnitude(step))
      row_axis = axis;
  }
}

void compare_views(const StreamRef* stream, const CompareRequest& request, const ComparePasses& passes,
                   ComparisonCore& core, AxisCounts* axes) {
  const DynamicView& actual = request.views.actual;
  const Tolerance& tolerance = request.rule.tolerance;
  check(actual.shape == request.views.expected.shape,
        "compare: the actual tensor has the shape {} and the expected one {}", actual.shape,
        request.views.expected.shape);
  check(actual.rank() <= max_compared_rank, "compare: the shape {} has more than {} axes", actual.shape,
        max_compared_rank);
  check(tolerance.absolute >= 0 && tolerance.relative >= 0,
        "compare: the tolerances {} and {} must not be negative or NaN", tolerance.absolute, tolerance.relative);
  const DynamicView positions = detail::positions_in_whole("compare", actual.shape, request.shard);
  // The kernels compute positions a thousand steps past the end.
  check(detail::element_count(request.shard.whole) <= Index{1} << 52,
        "compare: the shape {} has more than 2^52 elements", request.shard.whole);
  if (actual.numel() == 0)
    return;

  const detail::ExecutorScope scope{stream};
  const Comparer comparer{stream, request, passes};
  core.statistics = comparer.measure();
  if (core.statistics.mismatches > 0)
    comparer.locate(positions, core, axes);
}

} // namespace weft
