module weft.compare;
import weft.prelude.standard;
import :common_errors;
import :sample;

namespace weft {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Fewer errors are left to their own bounds.
constexpr std::size_t least_pairs = 32;
/// Fewer groups of unequal values, weighted by their sizes, may all round alike.
constexpr double least_groups = 24;
/// The standard errors that chance may give a sum.
constexpr double confidence = 6;
/// Of a unit roundoff of the result: room for a bias that the bounds do not know, and that no single element shows.
constexpr double unknown_bias = 1.0 / 8;

double sign_of(double value) { return value < 0 ? -1 : value > 0 ? 1 : 0; }

/// Elements that may round alike are one observation of the common error.
class Groups {
public:
  Groups(const Sample& sample, const auto& key_of) {
    for (const SampledPair& pair : sample.pairs())
      size_ = std::max(size_, __builtin_fabs(pair.expected));
    const double per_size = size_ > 0x1p-1000 ? 1 / size_ : 0; // so that no square leaves the range
    for (const auto& [stretch, pairs] : sample.parts())
      for (const SampledPair& pair : pairs) {
        Group& group = groups_[key_of(stretch, pair) % groups_.size()];
        const double error = (pair.actual - pair.expected) * per_size;
        group.values += __builtin_fabs(pair.expected) * per_size;
        group.count += pair.expected != 0 ? 1 : 0;
        group.outward += sign_of(pair.expected) * error;
        group.upward += pair.expected != 0 ? error : 0;
      }
    for (const Group& group : groups_) {
      all_ = {all_.values + group.values, all_.count + group.count, all_.outward + group.outward,
              all_.upward + group.upward};
      value_squares_ += group.values * group.values;
    }
  }

  [[nodiscard]] bool are_many() const {
    return all_.values > 0 && all_.values * all_.values >= least_groups * value_squares_;
  }

  /// Returns how large chance can make the sum of the errors, by how the groups differ from their common scale.
  [[nodiscard]] double chance_of_scale() const { return chance(&Group::outward, &Group::values); }
  [[nodiscard]] double chance_of_shift() const { return chance(&Group::upward, &Group::count); }

private:
  struct Group {
    double values = 0;
    double count = 0;
    double outward = 0;
    double upward = 0;
  };

  [[nodiscard]] double chance(double Group::* errors, double Group::* weight) const {
    const double common = all_.*errors / all_.*weight;
    double squares = 0;
    for (const Group& group : groups_)
      squares += (group.*errors - common * group.*weight) * (group.*errors - common * group.*weight);
    return confidence * __builtin_sqrt(squares) * size_;
  }

  std::array<Group, 1024> groups_{};
  Group all_;
  double value_squares_ = 0;
  double size_ = 0;
};

/// Those whose expected values agree in their leading digits.
Groups groups_by_value(const Judging& judging, const Sample& sample) {
  const double unit = std::max(judging.stored.unit, judging.reference != nullptr ? judging.reference->model.input : 0);
  const int dropped_bits = 52 - (unit > 0x1p-8 ? 3 : 7);
  return {sample, [&](const Stretch&, const SampledPair& pair) {
            return std::bit_cast<std::uint64_t>(pair.expected) >> dropped_bits;
          }};
}

/// Returns none unless the reference knows that its rows round differently, and there are many.
std::optional<Groups> independent_rows(const Judging& judging, const Sample& sample) {
  if (judging.reference == nullptr || !judging.reference->model.scatters_between_rows)
    return std::nullopt;
  std::uint64_t count = 0;
  Index last_row = -1;
  const Groups rows{
      sample, [&, length = judging.views.actual.shape.back()](const Stretch& stretch, const SampledPair&) {
        return count += std::exchange(last_row, stretch.position / length) != stretch.position / length ? 1 : 0;
      }};
  return rows.are_many() ? std::optional{rows} : std::nullopt;
}

/// Returns the part of an element's error, before the result is rounded, that may be the same for all.
double common_part(const Judging& judging, const Sample& sample, const SampledPair& pair, bool values_differ,
                   bool rows_differ) {
  const double size = __builtin_fabs(pair.expected);
  if (judging.source == Judging::Source::usual_tolerance)
    return std::min(std::max(usual_common_error, judging.stored.unit) * size + judging.stored.floor, pair.allowed);
  const auto& model = judging.reference->model;
  const auto error = sample.error_of(pair);
  // Unequal results may still share one factor, such as a weight that is the same for all keys.
  const double shared = !values_differ ? error.scattered
                        : rows_differ  ? 0
                                       : std::min(error.scattered, model.input * size);
  return error.total - error.scattered + shared + (model.truncates_output ? model.output * size : 0) + model.underflow +
         judging.named.absolute + judging.named.relative * size;
}

/// Returns the size of the common errors that the earlier steps of a chain give its noisy runs.
std::pair<double, double> chained_scale_and_shift(const Sample& sample) {
  double scales = 0;
  double shifts = 0;
  for (int run = 0; run < detail::noisy_runs && sample.deviations(run) != nullptr; ++run) {
    double scale = 0;
    double shift = 0;
    for (const SampledPair& pair : sample.pairs()) {
      const double deviation = pair.expected != 0 ? sample.deviations(run)[pair.slot].value() : 0;
      scale += sign_of(pair.expected) * deviation;
      shift += deviation;
    }
    scales = __builtin_hypot(scales, scale);
    shifts = __builtin_hypot(shifts, shift);
  }
  const double multiple = confidence / __builtin_sqrt(detail::noisy_runs);
  return {multiple * scales, multiple * shifts};
}

void widen(CommonError& error, double least_reach, double more) {
  error.least = std::min(error.least, -least_reach) - more;
  error.most = std::max(error.most, least_reach) + more;
}

} // namespace

void weigh_common_errors(const Judging& judging, const Sample& sample, Evidence& evidence) {
  CommonError& scale = evidence.scale;
  CommonError& shift = evidence.shift;
  for (const SampledPair& pair : sample.pairs()) {
    scale.sum += sign_of(pair.expected) * (pair.actual - pair.expected);
    shift.sum += pair.expected != 0 ? pair.actual - pair.expected : 0;
  }
  const bool is_reference = judging.source == Judging::Source::reference;
  const bool is_judged = judging.source != Judging::Source::caller && !judging.has_own_bounds &&
                         judging.named.ulps == 0 && sample.pairs().size() >= least_pairs;
  const auto groups = is_judged ? std::optional{groups_by_value(judging, sample)} : std::nullopt;
  const bool values_differ = groups && groups->are_many();
  if (!groups || (!is_reference && !values_differ)) {
    widen(scale, infinity, 0);
    widen(shift, infinity, 0);
    return;
  }

  const std::optional<Groups> rows = independent_rows(judging, sample);
  // Rounding is monotonic, so no right result lies beyond the rounded ends of its error. That holds for equal values
  // too.
  double unrounded = 0;
  for (const SampledPair& pair : sample.pairs()) {
    if (pair.expected == 0)
      continue;
    const double common = common_part(judging, sample, pair, values_differ, rows.has_value());
    unrounded += common;
    if (!is_reference)
      continue;
    const double down = judging.stored.rounded(pair.expected - common) - pair.expected;
    const double up = judging.stored.rounded(pair.expected + common) - pair.expected;
    shift = {shift.sum, shift.least + down, shift.most + up};
    scale = {scale.sum, scale.least + (pair.expected > 0 ? down : -up), scale.most + (pair.expected > 0 ? up : -down)};
  }
  const double unknown = unknown_bias * judging.stored.unit * evidence.values;
  const auto [chained_scale, chained_shift] = chained_scale_and_shift(sample);
  widen(scale, unrounded,
        chained_scale + std::max(values_differ ? groups->chance_of_scale() : 0, rows ? rows->chance_of_scale() : 0));
  widen(shift, unrounded,
        chained_shift + std::max(values_differ ? groups->chance_of_shift() : 0, rows ? rows->chance_of_shift() : 0));
  // For equal values, the noise of a chain may also take all of them over one step of the result.
  const double step = sample.deviations(0) != nullptr && !values_differ ? judging.stored.unit * evidence.values : 0;
  widen(scale, unknown, step);
  widen(shift, unknown, step);
}

} // namespace weft
