module weft.compare;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :comparer;
import :hints;
import :sample;

namespace weft {
namespace {

enum class Place : std::uint8_t { output, input, accumulator };

struct Candidate {
  Hint hint;
  Place place;
  NumberFormat format;
  const char* name = nullptr; ///< Of a format that is no `DataType`.

  [[nodiscard]] bool truncates() const { return format.rounding == Rounding::toward_zero; }
};

constexpr Candidate candidates[] = {
    {Hint::float32_output, Place::output, DataType::float32},
    {Hint::float16_output, Place::output, DataType::float16},
    {Hint::bfloat16_output, Place::output, DataType::bfloat16},
    {Hint::float16_input, Place::input, DataType::float16},
    {Hint::tf32_input, Place::input, tf32, "tf32"},
    {Hint::bfloat16_input, Place::input, DataType::bfloat16},
    {Hint::hopper_fp8_accumulator, Place::accumulator, hopper_fp8_accumulator, "hopper_fp8_accumulator"},
    {Hint::float16_accumulator, Place::accumulator, DataType::float16},
    {Hint::bfloat16_accumulator, Place::accumulator, DataType::bfloat16}};

/// What a candidate adds to the allowance at least.
struct Widening {
  Tolerance tolerance = {};
  double accumulator = 0; ///< In unit roundoffs, for the gains of a reference.
  double input = 0;

  [[nodiscard]] double of(const Sample& sample, const SampledPair& pair) const {
    const double plain = tolerance.absolute + tolerance.relative * __builtin_fabs(pair.expected);
    if (accumulator + input == 0)
      return plain;
    const auto error = sample.bound_parts()[pair.slot].of(pair.bound);
    return plain + accumulator * error.per_accumulator_unit + input * error.per_input_unit;
  }
};

/// Returns none if the candidate is no coarser than what is allowed for already, or is no option of this call.
std::optional<Widening> widening_of(const Judging& judging, const Candidate& candidate) {
  const detail::NumberGrid grid = detail::grid_of(candidate.format);
  if (candidate.place == Place::output) {
    const bool is_named = judging.reference != nullptr && judging.reference->model.is_output_named;
    const double allowed = is_named ? judging.reference->model.output : judging.stored.unit;
    return allowed > 0 && grid.unit > allowed ? std::optional{Widening{{grid.floor, grid.unit - allowed}}}
                                              : std::nullopt;
  }
  if (judging.reference == nullptr || judging.has_own_bounds)
    return std::nullopt;
  const auto& model = judging.reference->model;
  if (candidate.truncates() && !model.may_use_matrix_units())
    return std::nullopt;
  if (candidate.place == Place::accumulator) {
    const bool fits = grid.unit > model.accumulator && (!candidate.truncates() || model.input_digits <= 4);
    return fits ? std::optional{Widening{.accumulator = grid.unit - model.accumulator}} : std::nullopt;
  }
  if (grid.digits >= model.input_digits)
    return std::nullopt;
  const double bias = candidate.truncates() ? 2 * model.finest_operands * grid.unit : 0;
  return Widening{.tolerance = {.relative = bias}, .input = grid.unit - model.input};
}

/// Returns whether as many mismatches lie on each side as rounding to nearest leaves there.
bool are_even_sided(const ComparisonCore& core) {
  const auto wrong = static_cast<double>(core.statistics.mismatches);
  return ranges::all_of(std::array{nearer_zero_tally, lower_tally}, [&](Tally side) {
    return __builtin_fabs(static_cast<double>(core.tallies[side]) / wrong - 0.5) <= 0.15 + 1.5 / __builtin_sqrt(wrong);
  });
}

/// Returns whether the errors are like those of the candidate's rounding. Being within its bound is not enough.
bool look_like_rounding(const Sample& sample, std::span<const SampledPair> pairs, const ComparisonCore& core,
                        const Candidate& candidate, const Widening& widening) {
  const detail::NumberGrid grid = detail::grid_of(candidate.format);
  const double scale = core.evidence.scale.sum / core.evidence.values;
  if (candidate.truncates() ? scale >= 0 : !are_even_sided(core))
    return false;
  // A sum or a result that was kept in a type is still one of its values.
  if (candidate.place != Place::input && !candidate.truncates() &&
      !ranges::all_of(pairs, [&](const SampledPair& pair) { return grid.rounded(pair.actual) == pair.actual; }))
    return false;
  if (candidate.place == Place::output)
    return true;

  double count = 0;
  double sizes = 0;
  double squares = 0;
  for (const SampledPair& pair : pairs)
    if (const double width = widening.of(sample, pair); width > 0) {
      const double share = (pair.actual - pair.expected * (candidate.truncates() ? 1 + scale : 1)) / width;
      std::tie(count, sizes, squares) = std::tuple{count + 1, sizes + __builtin_fabs(share), squares + share * share};
    }
  // The mean size over the root mean square is 0.80 for a sum of many roundings, and 0.64 for one dropped product.
  if (!(sizes > 0.7 * __builtin_sqrt(count * squares)))
    return false;
  // A few dropped terms are like the noise of a very coarse accumulator, so that is not named for errors as large.
  if (candidate.place == Place::accumulator)
    return core.statistics.relative_norm_error() <= 0.012;
  // Rounded operands use about 8% of what their bound allows. Truncating one shrinks it by 0.72 unit roundoffs on
  // average.
  return sizes >= 0.02 * count && (!candidate.truncates() || (-scale >= 0.5 * grid.unit && -scale <= 3.2 * grid.unit));
}

/// Values that all fit a coarser type than their own have been kept in it, which says more than any width.
bool leaves_its_mark(const Judging& judging, const Candidate& candidate) {
  return candidate.place != Place::input && !candidate.truncates() &&
         detail::grid_of(candidate.format).unit > judging.stored.unit;
}

bool passes_with(const Judging& judging, const Widening& widening) {
  ComparedViews views = judging.views;
  std::optional<detail::DynamicTensor> bounds;
  if (widening.accumulator + widening.input > 0) {
    const detail::ReadableView parts{judging.executor, judging.reference->parts.view()};
    bounds = widened_bounds(judging.executor, *views.bounds, parts.view(), widening.accumulator, widening.input);
    views.bounds = bounds->view();
  }
  Rule rule = judging.rule;
  rule.tolerance.absolute += widening.tolerance.absolute;
  rule.tolerance.relative += widening.tolerance.relative;
  ComparisonCore core;
  Comparer{judging.executor, views, rule, judging.shard, judging.types.passes}.measure(core);
  return core.statistics.mismatches == 0;
}

std::atomic<detail::Language> report_language = detail::Language::cpp;

std::string option_text(const Candidate& candidate) {
  const char* const field = std::array{"output", "input", "accumulator"}[static_cast<int>(candidate.place)];
  const std::string type = to_string(candidate.format.type);
  if (report_language == detail::Language::python)
    return detail::message(
        "precision=weft.Precision({}={})",
        {field, candidate.name != nullptr ? std::string{"weft."} + candidate.name : '"' + type + '"'});
  return detail::message("{.precision = {.{} = weft::{}}}",
                         {field, candidate.name != nullptr ? candidate.name : "DataType::" + type});
}

} // namespace

void detail::set_report_language(Language language) { report_language = language; }

Hint find_hint(const Judging& judging, const Sample& sample, const ComparisonCore& core) {
  if (!are_small_and_everywhere(core.statistics) || judging.rule.by_bits ||
      core.statistics.relative_norm_error() > small_error / 2)
    return Hint::none;
  const std::vector<SampledPair> pairs = sample.pairs();
  std::map<std::pair<bool, double>, std::pair<Hint, Widening>> by_width;
  for (const Candidate& candidate : candidates) {
    const std::optional<Widening> widening = widening_of(judging, candidate);
    if (!widening)
      continue;
    double width = 0;
    bool holds_the_sample = true;
    for (const SampledPair& pair : pairs) {
      const double more = widening->of(sample, pair);
      width += more;
      holds_the_sample = holds_the_sample && pair.distance <= pair.allowed + more;
    }
    if (holds_the_sample && look_like_rounding(sample, pairs, core, candidate, *widening))
      by_width.try_emplace({!leaves_its_mark(judging, candidate), width}, candidate.hint, *widening);
  }
  for (const auto& [width, found] : by_width)
    if (passes_with(judging, found.second))
      return found.first;
  return Hint::none;
}

std::string hint_text(const ComparisonCore& core) {
  const auto candidate_of = [](Hint hint) { return *ranges::find(candidates, hint, &Candidate::hint); };
  const Candidate candidate = candidate_of(core.hint);
  if (!core.is_against_reference)
    return detail::message("precision: the values were rounded to {}. Compare a tensor of that type\n",
                           {candidate.format.type});
  const std::string text = "precision: the errors look like rounding, and would pass with " + option_text(candidate);
  // cuBLAS rounds to TF32, which has as many digits.
  return core.hint == Hint::float16_input && core.may_be_tf32
             ? text + ", or for TF32 with " + option_text(candidate_of(Hint::tf32_input)) + "\n"
             : text + "\n";
}

} // namespace weft
