module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :comparer;

namespace weft {
namespace {

using detail::block_threads, detail::DynamicTensor, detail::DynamicView;
using PairMap = detail::PacketMap<pair_operands>;

/// Counters that the host sets and reads, with a copy in the executor's own memory for a kernel's atomics.
template <class T>
class Counters {
public:
  /// They start as zeros.
  Counters(detail::DynamicExecutor executor, std::size_t bytes)
      : executor_{executor}, readable_{bytes, detail::result_space(executor)} {
    __builtin_memset(readable_.view().data(), 0, bytes);
  }

  [[nodiscard]] T* on_host() const { return readable_.view().template data<T>(); }

  /// Calls `launch(counters)`, and waits for what the kernel makes of them.
  void update(const auto& launch, const std::function<void()>& meanwhile = {}) const {
    const DynamicTensor scratch{readable_.view(), detail::scratch_space(executor_)};
    detail::copy_view(executor_, readable_.view(), scratch.view());
    launch(scratch.view().template data<T>());
    detail::copy_view(executor_, scratch.view(), readable_.view());
    if (meanwhile)
      meanwhile();
    detail::wait_for(executor_);
  }

private:
  detail::DynamicExecutor executor_;
  DynamicTensor readable_;
};

/// Enough to fill any GPU, and the same on all, so that sums round alike. No block counts past 2^31.
/// Once the GPU is full, a thread takes more packets, since each block pays for adding up its counts.
Index blocks_for(const PairMap& map) {
  const auto blocks_of = [&](Index packets_per_thread, Index most) {
    return std::min(ceil_div(map.packets, packets_per_thread * block_threads), most);
  };
  return std::max({blocks_of(4, 1024), blocks_of(32, 4096), map.packets >> 26});
}

PairMap map_of(Index width, const detail::Loop& loop) {
  auto shape = detail::gpu_packet_shape(width);
  shape.alignment = 0; // the order of the sums must not depend on an address
  return detail::map_packets<pair_operands>(loop, shape);
}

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

void Comparer::measure(ComparisonCore& core, const std::function<void()>& meanwhile) const {
  using Plan = MeasurePlan;
  std::vector<DynamicTensor> squares; // of each launch
  const Counters<std::uint64_t> totals{executor_,
                                       (std::size_t{Plan::counters} + Plan::records) * sizeof(std::uint64_t)};
  totals.update(
      [&](std::uint64_t* counters) {
        const auto launch = [&](const detail::Loop& loop) {
          const PairMap map = map_of(passes_.measure_width, loop);
          const Index blocks = blocks_for(map);
          squares.emplace_back(blocks * sizeof(Plan::Squares), detail::result_space(executor_));
          passes_.measure(
              executor_, views_, blocks,
              {reader_of(map, blocks * block_threads, map), squares.back().view().data<Plan::Squares>(), counters});
        };
        detail::run_in_one_order(executor_, views_.actual.shape, operands_with(std::nullopt),
                                 detail::FirstOperand::read,
                                 {[](const void* context, detail::DynamicExecutor, const detail::Loop& loop) {
                                    (*static_cast<const decltype(launch)*>(context))(loop);
                                  },
                                  &launch});
      },
      meanwhile);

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
  for (const DynamicTensor& parts : squares)
    for (const Plan::Squares& part :
         std::span{parts.view().data<Plan::Squares>(), parts.view().numel() / sizeof(Plan::Squares)}) {
      statistics.error_squares += part.errors;
      statistics.expected_squares += part.expected;
    }
  for (std::size_t bucket = 0; bucket < ErrorStatistics::ulp_buckets; ++bucket) {
    statistics.ulp_histogram[bucket] = count(bucket);
    statistics.compared += count(bucket);
  }
  core.statistics = statistics;
  core.share_of_allowance = record(Plan::largest_share);
  core.zeros_would_fail = count(Plan::refuting_threads) > 0;
  core.allows_errors =
      views_.bounds || rule_.tolerance.absolute > 0 || rule_.tolerance.relative > 0 || rule_.tolerance.ulps > 0;
}

void Comparer::locate(ComparisonCore& core, AxisCounts* axes) const {
  const DynamicView positions = detail::positions_in_whole("compare", views_.actual.shape, shard_);
  using Found = LocatePlan::Found;
  const auto map_with = [&](const std::optional<DynamicView>& numbers) {
    return map_of(passes_.locate_width, detail::make_loop(views_.actual.shape, operands_with(numbers)));
  };
  const PairMap map = map_with(positions);
  WholeAxes whole{shard_.whole, map.x.strides[position_operand]};
  whole.counts_diagonal = may_spare_the_diagonal(core.statistics);
  const double share = core.share_of_allowance;
  const bool seeks_share = __builtin_isfinite(share) && share > 0 &&
                           (views_.bounds || rule_.tolerance.relative > 0 || rule_.tolerance.ulps > 0);
  const Index blocks = std::min(blocks_for(map), detail::plan_limits().launch_blocks);
  const DynamicTensor worst_memory{blocks * sizeof(WorstMismatch), detail::result_space(executor_)};
  const std::span worst_of_blocks{worst_memory.view().data<WorstMismatch>(), static_cast<std::size_t>(blocks)};
  const Counters<Found> results{executor_, LocatePlan::bytes_of<Found>(whole.rank)};
  Found& found = *results.on_host();
  found = {};
  found.locations.list_below(detail::element_count(shard_.whole));
  results.update([&](Found* counters) {
    const FastDivisor<std::uint64_t> tile{static_cast<std::uint64_t>(map.x.tile)};
    passes_.locate(executor_, views_, blocks,
                   {reader_of(map, block_threads, map_with(std::nullopt)), tile, whole, counters,
                    worst_of_blocks.data(), seeks_share ? share : std::numeric_limits<double>::quiet_NaN()});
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
  const bool has_furthest = __builtin_isfinite(worst.error) && found.furthest != Found{}.furthest;
  wanted.push_back(has_furthest ? found.furthest : worst.position);
  core.first = list(wanted);
  for (ListedMismatch* const extra : {&core.furthest, &core.worst}) {
    *extra = core.first.back();
    core.first.pop_back();
  }
  core.furthest.share = __builtin_isfinite(worst.error) ? share : worst.error;
}

/// A shard cannot tell from its own counts.
bool Comparer::may_spare_the_diagonal(const ErrorStatistics& all) const {
  const std::span whole = shard_.whole;
  return whole.size() >= 2 && whole.back() == whole[whole.size() - 2] &&
         (views_.actual.numel() < detail::element_count(whole) ||
          all.compared - all.mismatches == all.compared / whole.back());
}

std::array<detail::Operand, pair_operands> Comparer::operands_with(const std::optional<DynamicView>& positions) const {
  static constexpr Index nowhere[max_compared_rank]{};
  const auto optional = [](const std::optional<DynamicView>& view) {
    return view ? detail::operand_of(*view) : detail::Operand{.strides = nowhere};
  };
  return {detail::operand_of(views_.actual), detail::operand_of(views_.expected), optional(views_.bounds),
          optional(views_.mask), optional(positions)};
}

/// `values` is the map without the positions, which may cut tensors that are each one row into tiles.
PairReader Comparer::reader_of(const PairMap& map, Index step, const PairMap& values) const {
  PairReader reader{rule_, map, static_cast<std::uint32_t>(step)};
  for (std::size_t operand = 0; operand < pair_operands; ++operand) {
    reader.packet_bytes[operand] = map.width * map.x.strides[operand];
    reader.leaps[operand] = step * reader.packet_bytes[operand];
  }
  reader.whole_packets = map.flat ? map.x.length / map.width : 0;
  const Index actual_stride = values.x.strides[actual_operand];
  const bool dense = values.flat && actual_stride == views_.actual.element_bytes &&
                     values.x.strides[expected_operand] == views_.expected.element_bytes;
  if (map.flat || dense)
    reader.prefetch_limit = values.addresses[actual_operand] + (values.packets - 1) * values.width * actual_stride;
  return reader;
}

/// Queues the copy of a view's elements at positions of the whole to where the host can read them.
DynamicTensor Comparer::fetch(const DynamicView& view, const std::vector<Index>& positions) const {
  DynamicTensor elements{view.as_strided({std::ssize(positions)}, {1}), detail::result_space(executor_)};
  std::vector<Index> index(view.rank());
  for (Index slot = 0; slot < std::ssize(positions); ++slot) {
    detail::split_position(positions[slot], shard_.whole.data(), index.size(), index.data());
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      index[axis] -= shard_.origin[axis];
    detail::copy_view(executor_, view.element(index), elements.view().element({&slot, 1}));
  }
  return elements;
}

decltype(ComparisonCore::first) Comparer::list(const std::vector<Index>& positions) const {
  std::vector fetched{fetch(views_.actual, positions), fetch(views_.expected, positions)};
  if (views_.bounds)
    fetched.push_back(fetch(*views_.bounds, positions));
  detail::wait_for(executor_);

  decltype(ComparisonCore::first) listed;
  for (Index slot = 0; slot < std::ssize(positions); ++slot) {
    PairPlace place{{}, 1};
    for (std::size_t operand = 0; operand < fetched.size(); ++operand)
      place.addresses[operand] = fetched[operand].view().element({&slot, 1}).address;
    const DescribedPair pair = passes_.describe(views_, place);
    ListedMismatch mismatch{positions[slot], pair.actual, pair.expected, pair.exact.error, 0, 0, {}, {}};
    if (pair.exact.finite && !rule_.by_bits && rule_.tolerance.ulps == 0)
      mismatch.allowed = rule_.tolerance.absolute + rule_.tolerance.relative * pair.exact.size + pair.bound;
    pair.actual_text.copy(mismatch.actual_text.data(), sizeof(ValueText) - 1);
    pair.expected_text.copy(mismatch.expected_text.data(), sizeof(ValueText) - 1);
    listed.push_back(mismatch);
  }
  return listed;
}

} // namespace weft
