// Runs a comparison of any rank and types: a pass that measures and, after a mismatch, one that locates.
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :derived_bounds;

namespace weft {
namespace {

using detail::block_threads;
using detail::DynamicTensor;
using detail::DynamicView;

struct CompareRequest {
  ComparedViews views;
  Rule rule;
  detail::DynamicShard shard;
  DataType value_type = DataType::float64;
  std::optional<DynamicPrecisions> precisions = {};
};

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

/// Returns the largest magnitude that rounds to at most `steps` from zero in a type.
double within_steps_of_zero(DataType type, std::uint64_t steps) {
  auto largest = static_cast<double>(steps);
  detail::visit_data_type(detail::real_type_of(type), [&]<class T>(T) {
    if constexpr (FloatNumber<T>) {
      const std::uint64_t zero = detail::zero_ordinal;
      const std::uint64_t last = zero + std::min(steps, detail::ordinal(std::numeric_limits<T>::max()) - zero - 1);
      largest = steps == 0 ? 0
                           : convert<double>(detail::from_ordinal<T>(last)) / 2 +
                                 convert<double>(detail::from_ordinal<T>(last + 1)) / 2;
    }
  });
  return largest;
}

bool has_own_precision(OwnPrecision own, DataType actual) {
  return own == OwnPrecision::integers ? detail::is_integer(actual)
                                       : own == OwnPrecision::doubles && actual == DataType::float64;
}

class Comparer {
public:
  Comparer(const StreamRef* stream, const CompareRequest& request, const ComparePasses& passes)
      : stream_{stream}, request_{request}, passes_{passes}, rule_{request.rule},
        views_{readable(request.views.actual), readable(request.views.expected)} {
    if (request.views.bounds)
      views_.bounds = readable(*request.views.bounds);
    if (request.views.mask)
      views_.mask = readable(*request.views.mask);
    rule_.near_zero = within_steps_of_zero(request.value_type, rule_.tolerance.ulps);
    if (request.precisions && has_own_precision(request.precisions->model.own, request.value_type))
      views_.bounds =
          own_bounds_.emplace(narrowed_bounds(stream, *views_.bounds, readable(request.precisions->float_errors)))
              .view();
  }

  /// Returns a bit for each of the `coarser_precisions` under which the comparison passes, and conclusively.
  [[nodiscard]] std::uint8_t explain() const {
    std::uint8_t explanations = 0;
    for (std::size_t bit = 0; bit < std::size(coarser_precisions); ++bit) {
      Comparer trial = *this;
      ComparisonCore core;
      if (!trial.allow_for(coarser_precisions[bit]))
        continue;
      trial.measure(core);
      if (core.statistics.mismatches == 0 && is_conclusive(core))
        explanations |= 1U << bit;
    }
    return explanations;
  }

  void measure(ComparisonCore& core) const {
    using Plan = MeasurePlan;
    std::vector<DynamicTensor> squares; // of each launch
    const Counters<std::uint64_t> totals{stream_,
                                         (std::size_t{Plan::counters} + Plan::records) * sizeof(std::uint64_t)};
    totals.update([&](std::uint64_t* counters) {
      const auto launch = [&](const detail::Loop& loop) {
        const PairMap map = map_of(passes_.measure_width, loop);
        const Index blocks = blocks_for(map);
        squares.emplace_back(blocks * sizeof(Plan::Squares), detail::result_space(stream_));
        passes_.measure(
            stream_, views_, blocks,
            {reader_of(map, blocks * block_threads, map), squares.back().view().data<Plan::Squares>(), counters});
      };
      detail::run_in_one_order(stream_, views_.actual.shape, operands_with(std::nullopt), detail::FirstOperand::read,
                               {[](const void* context, const StreamRef*, const detail::Loop& loop) {
                                  (*static_cast<const decltype(launch)*>(context))(loop);
                                },
                                &launch});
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

  void locate(const DynamicView& positions, ComparisonCore& core, AxisCounts* axes) const {
    using Found = LocatePlan::Found;
    const auto map_with = [&](const std::optional<DynamicView>& numbers) {
      return map_of(passes_.locate_width, detail::make_loop(views_.actual.shape, operands_with(numbers)));
    };
    const PairMap map = map_with(positions);
    WholeAxes whole{request_.shard.whole, map.x.strides[position_operand]};
    whole.counts_diagonal = may_spare_the_diagonal(core.statistics);
    const double share = core.share_of_allowance;
    const bool seeks_share = __builtin_isfinite(share) && share > 0 &&
                             (views_.bounds || rule_.tolerance.relative > 0 || rule_.tolerance.ulps > 0);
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

private:
  using PairMap = detail::PacketMap<pair_operands>;

  DynamicView readable(const DynamicView& view) { return uploads_.emplace_back(stream_, view).view(); }

  /// Widens the allowance. Returns false if it is as wide already, or if nothing says by how much.
  bool allow_for(CoarserPrecision coarser) {
    const Tolerance rounding = further_rounding(coarser.type, DataType::float64);
    const DataType stored = detail::real_type_of(request_.value_type);
    if (rule_.by_bits || detail::is_integer(stored))
      return false;
    if (coarser.place == CoarserPrecision::output) {
      rule_.tolerance.absolute += rounding.absolute;
      rule_.tolerance.relative += rounding.relative;
      return further_rounding(coarser.type, stored).relative > 0;
    }
    if (!request_.precisions)
      return false;
    const ErrorModel& model = request_.precisions->model;
    const bool is_input = coarser.place == CoarserPrecision::input;
    const double more = rounding.relative - (is_input ? std::max(model.input, model.operand / 2) : model.accumulator);
    if (more <= 0 || (is_input && rounding.relative * static_cast<double>(Index{1} << model.input_digits) <= 1))
      return false;
    const DynamicView gains = readable(request_.precisions->gains);
    own_bounds_ = widened_bounds(stream_, *views_.bounds, gains, is_input ? 0 : more, is_input ? more : 0);
    views_.bounds = own_bounds_->view();
    return true;
  }

  /// A shard cannot tell from its own counts.
  [[nodiscard]] bool may_spare_the_diagonal(const ErrorStatistics& all) const {
    const std::span whole = request_.shard.whole;
    return whole.size() >= 2 && whole.back() == whole[whole.size() - 2] &&
           (views_.actual.numel() < detail::element_count(whole) ||
            all.compared - all.mismatches == all.compared / whole.back());
  }

  /// Enough to fill any GPU, and the same on all, so that sums round alike. No block counts past 2^31.
  /// Once the GPU is full, a thread takes more packets, since each block pays for adding up its counts.
  static Index blocks_for(const PairMap& map) {
    const auto blocks_of = [&](Index packets_per_thread, Index most) {
      return std::min(ceil_div(map.packets, packets_per_thread * block_threads), most);
    };
    return std::max({blocks_of(4, 1024), blocks_of(32, 4096), map.packets >> 26});
  }

  [[nodiscard]] std::array<detail::Operand, pair_operands>
  operands_with(const std::optional<DynamicView>& positions) const {
    static constexpr Index nowhere[max_compared_rank]{};
    const auto optional = [](const std::optional<DynamicView>& view) {
      return view ? detail::operand_of(*view) : detail::Operand{.strides = nowhere};
    };
    return {detail::operand_of(views_.actual), detail::operand_of(views_.expected), optional(views_.bounds),
            optional(views_.mask), optional(positions)};
  }

  static PairMap map_of(Index width, const detail::Loop& loop) {
    auto shape = detail::gpu_packet_shape(width);
    shape.alignment = 0; // the order of the sums must not depend on an address
    return detail::map_packets<pair_operands>(loop, shape);
  }

  /// `values` is the map without the positions, which may cut tensors that are each one row into tiles.
  [[nodiscard]] PairReader reader_of(const PairMap& map, Index step, const PairMap& values) const {
    PairReader reader{rule_, map, static_cast<std::uint32_t>(step)};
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

    const Rule& rule = rule_;
    decltype(ComparisonCore::first) listed;
    for (Index slot = 0; slot < std::ssize(positions); ++slot) {
      PairPlace place{{}, 1};
      for (std::size_t operand = 0; operand < fetched.size(); ++operand)
        place.addresses[operand] = fetched[operand].view().element({&slot, 1}).address;
      const DescribedPair pair = passes_.describe(views_, place);
      ListedMismatch mismatch{positions[slot], pair.actual, pair.expected, pair.exact.error, 0, 0, {}, {}};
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
  Rule rule_;
  std::vector<detail::ReadableView> uploads_;
  std::optional<DynamicTensor> own_bounds_;
  ComparedViews views_;
};

ErrorStatistics measured(const StreamRef* stream, const CompareRequest& request, ComparedTypes::PassesFor passes_for) {
  ComparisonCore core;
  if (request.views.actual.numel() > 0)
    Comparer{stream, request, passes_for(request.views)}.measure(core);
  return core.statistics;
}

WholeCriteria measure_whole(const StreamRef* stream, const CompareRequest& request, const WholeTensor& limits,
                            const ComparedTypes& types) {
  const double share = limits.mismatch_share.value_or(1);
  check(limits.relative_norm_error.value_or(0) >= 0 && __builtin_fabs(limits.cosine.value_or(0)) <= 1 && share >= 0 &&
            share <= 1,
        "compare: a WholeTensor needs a norm error of at least 0, a cosine from -1 to 1, and a share from 0 to 1");
  check(limits.relative_norm_error || limits.cosine || share < 1,
        "compare: this WholeTensor lets any finite values pass");
  const auto& [actual, expected, bounds, mask] = request.views;
  WholeCriteria whole{limits};
  if (limits.cosine)
    whole.actual_squares =
        measured(stream, {{expected, actual, bounds, mask}, {}, request.shard}, types.swapped_passes).expected_squares;
  if (share < 1) {
    const DynamicTensor zero{actual.as_strided({}, {}), detail::SpaceKind::host};
    __builtin_memset(zero.view().data(), 0, actual.element_bytes);
    CompareRequest zeros = request;
    zeros.views.actual = zero.view().as_strided(actual.shape, std::vector<Index>(actual.rank()));
    whole.mismatches_of_zeros = measured(stream, zeros, types.passes).mismatches;
  }
  return whole;
}

Rule rule_of(const detail::DynamicCriteria& criteria, const ComparedTypes& types) {
  Tolerance tolerance = criteria.tolerance.value_or(Tolerance{});
  check(tolerance.absolute >= 0 && tolerance.relative >= 0,
        "compare: the tolerances {} and {} must not be negative or NaN", tolerance.absolute, tolerance.relative);
  if (!criteria.tolerance && !criteria.by_bits && !criteria.bounds && !criteria.baseline)
    tolerance = {std::max(types.actual_default.absolute, types.expected_default.absolute),
                 std::max(types.actual_default.relative, types.expected_default.relative)};
  if (criteria.reference && !detail::is_complex(types.value_type)) {
    const Tolerance rounding = further_rounding(types.value_type, criteria.reference->output);
    tolerance.absolute += rounding.absolute;
    tolerance.relative += rounding.relative;
  }
  tolerance.matching_nans |= criteria.matching_nans;
  return {tolerance, criteria.by_bits};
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

void compare_views(const StreamRef* stream, const DynamicView& actual, const DynamicView& expected,
                   const detail::DynamicShard& shard, const detail::DynamicCriteria& criteria,
                   const ComparedTypes& types, ComparisonCore& core, AxisCounts* axes) {
  CompareRequest request{{actual, expected, criteria.bounds, criteria.mask},
                         rule_of(criteria, types),
                         shard,
                         types.value_type,
                         criteria.reference ? criteria.reference->precisions : std::nullopt};
  const ComparePasses passes = types.passes(request.views);
  check(actual.shape == expected.shape, "compare: the actual tensor has the shape {} and the expected one {}",
        actual.shape, expected.shape);
  check(actual.rank() <= max_compared_rank, "compare: the shape {} has more than {} axes", actual.shape,
        max_compared_rank);
  const DynamicView positions = detail::positions_in_whole("compare", actual.shape, shard);
  // The kernels compute positions a thousand steps past the end.
  check(detail::element_count(shard.whole) <= Index{1} << 52, "compare: the shape {} has more than 2^52 elements",
        shard.whole);
  for (std::size_t axis = 0; const std::string_view name : criteria.axis_names) {
    check(name.size() < sizeof axes->name, "compare: the name {} has more than {} bytes", name, sizeof axes->name - 1);
    name.copy(axes[axis++].name, name.size());
  }
  if (stream != nullptr)
    detail::check_no_pending_error("compare");

  const detail::ExecutorScope scope{stream};
  if (const auto& baseline = criteria.baseline) {
    check(criteria.factor >= 0, "compare: the factor {} must not be negative or NaN", criteria.factor);
    check(baseline->shape == expected.shape, "compare: the baseline has the shape {} and the expected tensor {}",
          baseline->shape, expected.shape);
    request.rule.tolerance.absolute +=
        criteria.factor * measured(stream, {{*baseline, expected, {}, criteria.mask}, {}, shard}, types.baseline_passes)
                              .largest_absolute_error;
  }
  if (std::optional limits = criteria.whole) {
    const bool names_rule =
        criteria.tolerance || criteria.by_bits || criteria.baseline || (criteria.bounds && !criteria.reference);
    limits->mismatch_share = limits->mismatch_share.value_or(names_rule ? 0 : 1);
    core.whole = measure_whole(stream, request, *limits, types);
  }
  if (actual.numel() == 0)
    return;

  core.has_elements = true;
  const Comparer comparer{stream, request, passes};
  comparer.measure(core);
  if (core.statistics.mismatches == 0)
    return;
  comparer.locate(positions, core, axes);
  core.explanations = are_small_and_everywhere(core.statistics) ? comparer.explain() : 0;
}

} // namespace weft
