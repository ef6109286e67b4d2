// Checks a call of `compare`, works out its criteria, and runs its passes.
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :comparer;
import :hints;
import :sample;

namespace weft {
namespace {

using detail::CompareCall, detail::DynamicComparison, detail::DynamicExecutor, detail::DynamicReference,
    detail::DynamicView;
using detail::NumberGrid;

std::atomic<void (*)(std::string)> inconclusive_handler = nullptr;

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

Tolerance default_for(DataType type) {
  Tolerance tolerance;
  detail::visit_data_type(type, [&]<class T>(T) { tolerance = default_tolerance<T>; });
  return tolerance;
}

NumberGrid coarser_of(const NumberGrid& a, const NumberGrid& b) {
  return {std::min(a.digits, b.digits), std::max(a.unit, b.unit), std::max(a.normal, b.normal),
          std::max(a.floor, b.floor), std::min(a.overflow, b.overflow)};
}

DataType actual_type(const CompareCall& call) {
  return call.own_types.actual ? *call.own_types.actual : call.actual.type.value();
}
DataType expected_type(const CompareCall& call) {
  return call.own_types.expected ? *call.own_types.expected : call.expected.type.value();
}

void check_whole_limits(const WholeTensor& limits) {
  const double share = limits.mismatch_share.value_or(1);
  check(limits.relative_norm_error.value_or(0) >= 0 && __builtin_fabs(limits.cosine.value_or(0)) <= 1 && share >= 0 &&
            share <= 1,
        "compare: a WholeTensor needs a norm error of at least 0, a cosine from -1 to 1, and a share from 0 to 1");
  check(limits.relative_norm_error || limits.cosine || share < 1,
        "compare: this WholeTensor lets any finite values pass");
}

void check_call(const CompareCall& call, const detail::DynamicShard& shard) {
  const std::vector<Index>& shape = call.actual.shape;
  detail::check_criteria({call.tolerance ? 1 : 0, call.by_bits ? 1 : 0,
                          (call.bounds ? 1 : 0) + (call.baseline || call.reference ? 1 : 0)});
  check(shape == call.expected.shape, "compare: the actual tensor has the shape {} and the expected one {}", shape,
        call.expected.shape);
  check(!call.by_bits || actual_type(call) == expected_type(call), "only tensors of one type can have the same bits");
  check(shape.size() <= max_compared_rank, "compare: the shape {} has more than {} axes", shape, max_compared_rank);
  check(shard.whole.size() == shape.size() && shard.origin.size() == shape.size(),
        "compare: a Shard of {} at {} does not have the rank of {}", shard.whole, shard.origin, shape);
  static_cast<void>(detail::positions_in_whole("compare", shape, shard));
  // The kernels compute positions a thousand steps past the end.
  check(detail::element_count(shard.whole) <= Index{1} << 52, "compare: the shape {} has more than 2^52 elements",
        shard.whole);
  check(call.axis_names.empty() || call.axis_names.size() == shape.size(),
        "compare: AxisNames has {} names for the shape {}", call.axis_names.size(), shape);
  for (const std::string& name : call.axis_names)
    check(name.size() < sizeof(AxisCounts::name), "compare: the name {} has more than {} bytes", name,
          sizeof(AxisCounts::name) - 1);
  for (const auto& [name, view] : {std::pair{"Bounds", &call.bounds}, {"Mask", &call.mask}})
    if (*view) {
      check(!(*view)->type || !detail::is_complex(*(*view)->type), "compare: the tensor of {} must be real", name);
      check(detail::broadcasts_to((*view)->shape, shape), "compare: the {} of shape {} does not broadcast to {}", name,
            (*view)->shape, shape);
    }
  if (call.baseline) {
    check(call.factor >= 0, "compare: the factor {} must not be negative or NaN", call.factor);
    check(call.baseline->shape == shape, "compare: the baseline has the shape {} and the expected tensor {}",
          call.baseline->shape, shape);
  }
  if (const auto& tolerance = call.tolerance) {
    check(tolerance->absolute >= 0 && tolerance->relative >= 0,
          "compare: the tolerances {} and {} must not be negative or NaN", tolerance->absolute, tolerance->relative);
    check(!call.reference || call.baseline || tolerance->absolute > 0 || tolerance->relative > 0 ||
              tolerance->ulps > 0 || tolerance->matching_nans,
          "compare: a tolerance adds to the bounds of a Reference, so one of zero would not ask for equal values. "
          "For that, compare with the reference's values");
  }
}

/// Returns about how many elements an output of zeros would get wrong.
Index mismatches_of_zeros(const ErrorStatistics& all, const Sample& sample) {
  double count = 0;
  for (const SampledPair& pair : sample.pairs())
    count += __builtin_fabs(pair.expected) > pair.allowed ? sample.weight() : 0;
  return static_cast<Index>(count) + all.expected_nans + all.expected_infinities;
}

void keep_start(std::string lines, std::span<char> room) {
  if (lines.size() >= room.size())
    lines = lines.substr(0, room.size() - 5) + "...\n";
  lines.copy(room.data(), lines.size());
}

/// A call against one form of its expected side.
class Comparing {
public:
  Comparing(DynamicExecutor executor, const CompareCall& call, const detail::DynamicShard& shard,
            const DynamicReference* reference)
      : call_{call}, judging_{executor, {}, shard, call.own_types} {
    ComparedViews& views = judging_.views;
    views.actual = readable(call.actual);
    views.expected = readable(reference != nullptr ? reference->values.view() : call.expected);
    views.bounds = broadcast(call.bounds);
    views.mask = broadcast(call.mask);
    judging_.stored = coarser_of(detail::grid_of(detail::real_type_of(actual_type(call))),
                                 detail::grid_of(detail::real_type_of(expected_type(call))));
    judging_.named = call.tolerance.value_or(Tolerance{});
    judging_.has_named_bounds = call.bounds.has_value();
    judging_.rule = {judging_.named, call.by_bits, within_steps_of_zero(actual_type(call), judging_.named.ulps)};
    if (call.baseline)
      allow_for_baseline();
    else if (reference != nullptr)
      allow_for(*reference);
    else if (!call.tolerance && !call.by_bits && !call.bounds)
      allow_the_usual();
    judging_.rule.tolerance.matching_nans |= call.matching_nans;
  }

  [[nodiscard]] DynamicComparison run() const {
    DynamicComparison result = empty_result();
    ComparisonCore& core = result.core_;
    if (call_.whole)
      core.whole = measure_whole(*call_.whole);
    if (core.coverage.elements == 0)
      return result;

    const Comparer comparer{judging_.executor, judging_.views, judging_.rule, judging_.shard, judging_.types.passes};
    // The host weighs the sample while a GPU measures, if it is sure to be needed or takes less time than that.
    constexpr Index long_pass_bytes = Index{128} << 20;
    const detail::DynamicView& actual = judging_.views.actual;
    std::optional<SampleCopies> copies;
    std::optional<Sample> sample;
    const auto sampled = [&]() -> const Sample& {
      return sample ? *sample : sample.emplace(judging_, copies ? *std::move(copies) : SampleCopies{judging_});
    };
    if (judging_.views.bounds ||
        (!judging_.executor.is_cpu() && actual.numel() >= long_pass_bytes / actual.element_bytes))
      copies.emplace(judging_);
    comparer.measure(core, [&] {
      if (copies)
        core.evidence = weigh_sample(judging_, sampled());
    });
    const ErrorStatistics& all = core.statistics;
    if (limits_the_norm(core))
      for (const double size : {all.largest_expected, all.largest_absolute_error})
        check(size == 0 || (size > 1e-150 && size < 1e145),
              "compare: the norms of a WholeTensor are for values and errors from 1e-150 to 1e145, and not {}", size);
    if (all.largest_absolute_error > 0 || judging_.views.bounds) {
      if (!sample)
        core.evidence = weigh_sample(judging_, sampled());
      add_statistics(judging_, all, sampled(), core.evidence);
    } else {
      core.evidence = evidence_of_equal_values(judging_, all);
    }
    if (core.whole && core.whole->limits.mismatch_share < 1)
      core.whole->mismatches_of_zeros = mismatches_of_zeros(all, sampled());
    if (all.mismatches == 0 || passes_by_its_norms(core))
      return result;
    comparer.locate(core, result.axes_.data());
    core.hint = sample && all.largest_absolute_error > 0 ? find_hint(judging_, *sample, core) : Hint::none;
    return result;
  }

private:
  /// Then no element is wrong, and a pass to find those that differ would take longer than all the rest.
  [[nodiscard]] bool passes_by_its_norms(const ComparisonCore& core) const {
    const ErrorStatistics& all = core.statistics;
    const bool are_finite = all.actual_nans + all.expected_nans + all.actual_infinities + all.expected_infinities == 0;
    return limits_the_norm(core) && !call_.whole->mismatch_share && !names_rule() && !call_.whole_shape && are_finite &&
           is_passed(core);
  }

  [[nodiscard]] bool names_rule() const { return call_.tolerance || call_.by_bits || call_.baseline || call_.bounds; }

  DynamicView readable(const DynamicView& view) { return uploads_.emplace_back(judging_.executor, view).view(); }

  std::optional<DynamicView> broadcast(const std::optional<DynamicView>& view) {
    if (!view)
      return std::nullopt;
    return readable(view->as_strided(call_.actual.shape,
                                     detail::broadcast_strides(view->shape, view->strides, call_.actual.rank())));
  }

  [[nodiscard]] ErrorStatistics measured(const ComparedViews& views, const Rule& rule,
                                         detail::OwnTypes::PassesFor passes_for) const {
    ComparisonCore core;
    if (views.actual.numel() > 0)
      Comparer{judging_.executor, views, rule, judging_.shard, passes_for}.measure(core);
    return core.statistics;
  }

  void allow_the_usual() {
    const Tolerance own = default_for(actual_type(call_));
    const Tolerance other = default_for(expected_type(call_));
    judging_.source = Judging::Source::usual_tolerance;
    judging_.rule.tolerance = call_.usual_tolerance.value_or(
        Tolerance{std::max(own.absolute, other.absolute), std::max(own.relative, other.relative)});
  }

  void allow_for_baseline() {
    const ComparedViews views{readable(*call_.baseline), judging_.views.expected, {}, judging_.views.mask};
    judging_.rule.tolerance.absolute +=
        call_.factor * measured(views, {}, judging_.types.baseline_passes).largest_absolute_error;
  }

  void allow_for(const DynamicReference& reference) {
    const DataType type = detail::real_type_of(actual_type(call_));
    judging_.source = Judging::Source::reference;
    judging_.reference = &reference;
    judging_.has_own_bounds = reference.has_own_bounds_for(type);
    check(!judging_.has_own_bounds || !detail::is_integer(type) ||
              !detail::integer_facts(judging_.executor, reference).exceed_double,
          "compare: the reference's sums may pass 2^53, where its integers are no longer exact");
    judging_.views.bounds =
        readable((judging_.has_own_bounds ? reference.own_bounds.value() : reference.bounds).view());

    const NumberGrid needed = detail::grid_of(type);
    const NumberGrid covered = detail::grid_of(reference.model.output_type);
    if (!judging_.has_own_bounds)
      judging_.stored = coarser_of(needed, covered);
    judging_.rule.overflow = judging_.stored.overflow;
    // The bounds allow for one type. A coarser actual one adds its rounding, unless the caller has said otherwise.
    if (reference.model.is_output_named && !detail::is_integer(type))
      return;
    judging_.rule.tolerance.absolute += needed.floor > covered.floor ? needed.floor : 0;
    judging_.rule.tolerance.relative += needed.unit > covered.unit ? needed.unit : 0;
  }

  [[nodiscard]] DynamicComparison empty_result() const {
    DynamicComparison result;
    result.axes_.resize(call_.actual.rank());
    for (std::size_t number = 0; AxisCounts& axis : result.axes_) {
      axis.length = judging_.shard.whole[number];
      axis.begin = judging_.shard.origin[number];
      axis.end = axis.begin + call_.actual.shape[number];
      if (!call_.axis_names.empty())
        call_.axis_names[number].copy(axis.name, sizeof axis.name - 1);
      ++number;
    }
    result.core_.coverage = coverage_of(result.axes_);
    if (const DynamicReference* const reference = judging_.reference) {
      result.core_.is_against_reference = true;
      result.core_.may_be_tf32 = reference->model.may_use_matrix_units() && reference->model.input_digits > tf32.digits;
    }
    return result;
  }

  [[nodiscard]] WholeCriteria measure_whole(WholeTensor limits) const {
    limits.mismatch_share = limits.mismatch_share.value_or(names_rule() ? 0 : 1);
    check_whole_limits(limits);
    const auto& [actual, expected, bounds, mask] = judging_.views;
    WholeCriteria whole{limits};
    if (limits.cosine) { // against itself it is read once, but only the library has a kernel for that
      const ErrorStatistics own = judging_.types.passes == library_passes
                                      ? measured({actual, actual, {}, mask}, {}, library_passes)
                                      : measured({expected, actual, bounds, mask}, {}, judging_.types.swapped_passes);
      whole.actual_squares = own.expected_squares;
    }
    return whole;
  }

  const CompareCall& call_;
  Judging judging_;
  std::vector<detail::ReadableView> uploads_;
};

} // namespace

CompareCall::CompareCall() = default;
CompareCall::~CompareCall() = default;

void CompareCall::set_expected(const SharedReference& expected_reference) {
  reference = expected_reference;
  expected = reference->values.view();
}

void CompareCall::set_shard(const DynamicShard& shard) {
  whole_shape.emplace(shard.whole.begin(), shard.whole.end());
  origin.assign(shard.origin.begin(), shard.origin.end());
}

void CompareCall::set_axis_names(std::span<const std::string_view> names) {
  axis_names.assign(names.begin(), names.end());
}

void CompareCall::set(std::optional<DynamicView>& option, DynamicView view) { option = std::move(view); }

DynamicComparison CompareCall::run(DynamicExecutor executor) const {
  const std::vector<Index> zeros(actual.rank());
  const DynamicShard shard = whole_shape ? DynamicShard{*whole_shape, origin} : DynamicShard{actual.shape, zeros};
  check_call(*this, shard);
  if (!executor.is_cpu())
    check_no_pending_error("compare");
  const ExecutorScope scope{executor};

  DynamicComparison result = Comparing{executor, *this, shard, reference.get()}.run();
  if (reference && reference->other_form && !baseline && !result.passed())
    if (DynamicComparison other = Comparing{executor, *this, shard, reference->other_form.get()}.run();
        other.passed() || other.mismatches() < result.mismatches())
      result = std::move(other);

  std::string stray_writes = stray_writes_around(executor, actual);
  if (GuardedMemory::around(expected) != GuardedMemory::around(actual))
    stray_writes += stray_writes_around(executor, expected);
  keep_start(stray_writes, result.core_.stray_writes);
  keep_start(reference ? reference->note : "", result.core_.note);

  if (const auto handler = inconclusive_handler.load(); handler != nullptr && !result.conclusive())
    handler(result.report());
  return result;
}

void detail::set_inconclusive_handler(void (*handler)(std::string report)) { inconclusive_handler = handler; }

} // namespace weft
