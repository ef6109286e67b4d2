module;
#include <weft/attributes.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :common_errors;
import :extreme_size;
import :sample;

namespace weft {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Fewer errors are left to their own bounds.
constexpr Index least_pairs = 32;
/// Fewer groups of unequal values, weighted by their sizes, may all round alike.
constexpr double least_groups = 24;
/// The standard errors that chance may give a sum.
constexpr double confidence = 6;
/// Of a unit roundoff of the result: room for a bias that the bounds do not know, and that no single element shows.
constexpr double unknown_bias = 1.0 / 8;

/// Elements that may round alike are one observation of the common error.
class Groups {
public:
  Groups(const Sample& sample, double largest, const auto& key_of) : size_{largest} {
    const double per_size = size_ > 0x1p-1000 ? 1 / size_ : 0; // so that no square leaves the range
    const SampleColumns pairs = sample.columns();
    for (const Stretch stretch : sample.stretches())
      for (Index slot = stretch.slot; slot < stretch.slot + stretch.length; ++slot) {
        const SampledPair pair = pairs[slot];
        Group& group = groups_[key_of(stretch, pair) % groups_.size()];
        const double error = (pair.actual - pair.expected) * per_size;
        const double sign = detail::sign_of(pair.expected);
        group = {group.values + __builtin_fabs(pair.expected) * per_size, group.count + sign * sign,
                 group.outward + sign * error, group.upward + sign * sign * error};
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
  double size_;
};

/// Those whose expected values agree in their leading digits.
Groups groups_by_value(const Judging& judging, const Sample& sample, double largest) {
  const double unit = std::max(judging.stored.unit, judging.reference != nullptr ? judging.reference->model.input : 0);
  const int dropped_bits = 52 - (unit > 0x1p-8 ? 3 : 7);
  return {sample, largest, [=](const Stretch&, const SampledPair& pair) {
            return std::bit_cast<std::uint64_t>(pair.expected) >> dropped_bits;
          }};
}

/// Returns none unless the reference knows that its rows round differently, and there are many.
std::optional<Groups> independent_rows(const Judging& judging, const Sample& sample, double largest) {
  if (judging.reference == nullptr || !judging.reference->model.scatters_between_rows)
    return std::nullopt;
  std::uint64_t count = 0;
  Index last_row = -1;
  const Index length = judging.views.actual.shape.back();
  const Groups rows{sample, largest, [&](const Stretch& stretch, const SampledPair& pair) {
                      if (pair.slot == stretch.slot)
                        count +=
                            std::exchange(last_row, stretch.position / length) != stretch.position / length ? 1 : 0;
                      return count;
                    }};
  return rows.are_many() ? std::optional{rows} : std::nullopt;
}

/// How far the parts of the errors that may be the same for all elements can take their sums.
struct Reach {
  double unrounded = 0;
  CommonError scale = {}; ///< Once each result is rounded.
  CommonError shift = {};
};

Reach reach_under_tolerance(const Judging& judging, const Sample& sample) {
  return {sample.fold(0.0, [share = std::max(usual_common_error, judging.stored.unit),
                            floor = judging.stored.floor](double& sum, const SampledPair& pair) {
    sum += pair.expected != 0 ? std::min(share * __builtin_fabs(pair.expected) + floor, pair.allowed) : 0;
  })};
}

Reach reach_under_reference(const Judging& judging, const Sample& sample, bool values_differ, bool rows_differ) {
  const auto& model = judging.reference->model;
  return sample.fold(
      Reach{}, [values_differ, parts = sample.bound_parts(), grid = judging.stored,
                // Unequal results may still share one factor, such as a weight of all keys.
                shared_factor = rows_differ ? 0 : model.input,
                relative = (model.truncates_output ? model.output : 0) + judging.named.relative,
                absolute = model.underflow + judging.named.absolute](Reach& all, const SampledPair& pair) {
        const double size = __builtin_fabs(pair.expected);
        const auto error = parts[pair.slot].of(pair.bound);
        const double shared = values_differ ? std::min(error.scattered, shared_factor * size) : error.scattered;
        const double common = size > 0 ? error.total - error.scattered + shared + relative * size + absolute : 0;
        // Rounding is monotonic, so no right result lies beyond the rounded ends of its error. That holds for equal
        // values too.
        const double down = grid.rounded(pair.expected - common) - pair.expected;
        const double up = grid.rounded(pair.expected + common) - pair.expected;
        all.unrounded += common;
        all.shift.least += down;
        all.shift.most += up;
        all.scale.least += pair.expected > 0 ? down : -up;
        all.scale.most += pair.expected > 0 ? up : -down;
      });
}

/// Of the values that are not zero.
struct Lean {
  double outward = 0;
  double upward = 0;

  WEFT_INLINE void add(double error, double value) {
    outward += detail::sign_of(value) * error;
    upward += value != 0 ? error : 0;
  }
};

/// Returns the size of the common errors that the earlier steps of a chain give its noisy runs.
std::pair<double, double> chained_scale_and_shift(const Sample& sample) {
  double scales = 0;
  double shifts = 0;
  for (int run = 0; run < detail::noisy_runs && sample.deviations(run) != nullptr; ++run) {
    const auto [scale, shift] =
        sample.fold(Lean{}, [deviations = sample.deviations(run)](Lean& lean, const SampledPair& pair) {
          lean.add(deviations[pair.slot].value(), pair.expected);
        });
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
  struct Totals {
    Lean lean;
    LargestSize value;
  };
  const auto [lean, largest] = sample.fold(Totals{}, [](Totals& totals, const SampledPair& pair) {
    totals.lean.add(pair.actual - pair.expected, pair.expected);
    totals.value.take(pair.expected);
  });
  scale.sum = lean.outward;
  shift.sum = lean.upward;
  const bool is_reference = judging.source == Judging::Source::reference;
  const bool is_judged = judging.source != Judging::Source::caller && !judging.has_own_bounds &&
                         judging.named.ulps == 0 && sample.count() >= least_pairs;
  const auto groups = is_judged ? std::optional{groups_by_value(judging, sample, largest.value())} : std::nullopt;
  const bool values_differ = groups && groups->are_many();
  if (!groups || (!is_reference && !values_differ)) {
    widen(scale, infinity, 0);
    widen(shift, infinity, 0);
    return;
  }

  const std::optional<Groups> rows = independent_rows(judging, sample, largest.value());
  const auto [unrounded, rounded_scale, rounded_shift] =
      is_reference ? reach_under_reference(judging, sample, values_differ, rows.has_value())
                   : reach_under_tolerance(judging, sample);
  scale = {scale.sum, rounded_scale.least, rounded_scale.most};
  shift = {shift.sum, rounded_shift.least, rounded_shift.most};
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
