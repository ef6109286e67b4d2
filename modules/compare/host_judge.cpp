// The first pass of a comparison of real floats on the `Cpu`, in its vectors.
module;
#include <weft/attributes.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :comparer;
import :extreme_size;
import :float_steps;

namespace weft {
namespace {

/// Takes a long packet as arrays of `double`, whatever its types are. See `PairReader`.
class HostJudge {
public:
  static constexpr std::size_t width = 512;
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = 0;

  explicit HostJudge(const ComparedViews& views)
      : types_{views.actual.type, views.expected.type, views.bounds ? views.bounds->type : std::nullopt},
        steps_{views.actual.type.value()} {}

  static bool takes(const std::optional<DataType>& type) {
    return type == DataType::float16 || type == DataType::bfloat16 || type == DataType::float32 ||
           type == DataType::float64;
  }

  void judge_each(const PairPlace& place, const Index* strides, const Rule& rule, const auto& visit) const {
    const Columns columns{*this, place, strides};
    for (std::uint32_t lane = 0; lane < place.count; ++lane) {
      const double a = columns.of[actual_operand][lane];
      const double e = columns.of[expected_operand][lane];
      const double bound = columns.of[bounds_operand][lane];
      const double error = __builtin_fabs(a - e);
      visit(lane, a, e,
            are_finite(a, e, error) ? judge_finite({error, __builtin_fabs(e), steps_.between(a, e), false}, rule, bound)
                                    : judge_not_finite(a, e, false, rule, bound));
    }
  }

  /// Returns false, having changed nothing, for a packet with a value that is not finite.
  bool measure_packet(const PairPlace& place, const Index* strides, const Rule& rule, ThreadMeasures& own,
                      const auto& /*tally*/) const {
    const Columns columns{*this, place, strides};
    Found found;
    detail::with_fused_vectors([&]<int>() WEFT_INLINED { measure(columns, place.count, rule, found); });
    if (!(found.squares.errors + found.squares.expected <= std::numeric_limits<double>::max()))
      return false;
    own.sums.squares = {own.sums.squares.errors + found.squares.errors,
                        own.sums.squares.expected + found.squares.expected};
    for (std::size_t record = 0; record < MeasurePlan::records; ++record)
      own.sums.largest[record] = std::max(own.sums.largest[record], found.largest[record].value());
    own.wrong += found.wrong;
    own.refutes_zeros |= found.refutations > 0;
    for (std::uint32_t bucket = 0, left = place.count; left > 0; ++bucket) {
      own.count(bucket) += left - found.beyond[bucket];
      left = found.beyond[bucket];
    }
    return true;
  }

private:
  /// The values of a packet. Those that are neighbouring doubles are read where they lie.
  struct Columns {
    Columns(const HostJudge& judge, const PairPlace& place, const Index* strides) {
      static constexpr double zeros[width]{};
      for (const PairOperand operand : {actual_operand, expected_operand, bounds_operand}) {
        const std::optional<DataType> type = judge.types_[operand];
        const Index address = place.addresses[operand];
        of[operand] = type ? converted[operand] : zeros;
        if (type == DataType::float64 && strides[operand] == sizeof(double))
          of[operand] = reinterpret_cast<const double*>(address);
        else if (type)
          (type == DataType::float16    ? read<Half>
           : type == DataType::bfloat16 ? read<BFloat16>
           : type == DataType::float32  ? read<float>
                                        : read<double>)(address, strides[operand], place.count, converted[operand]);
      }
    }

    template <class T>
    static void read(Index address, Index stride, Index count, double* to) {
      detail::with_fused_vectors<32>([=]<int>() WEFT_INLINED {
        const Index step = stride / Index{sizeof(T)}; // the compiler adds a vector loop for a step of 1
        for (Index at = 0; at < count; ++at)
          to[at] = convert<double>(reinterpret_cast<const T*>(address)[at * step]);
      });
    }

    const double* of[mask_operand];
    double converted[mask_operand][width];
  };

  struct Found {
    MeasurePlan::Squares squares;
    LargestSize largest[MeasurePlan::records];
    Index wrong = 0;
    Index refutations = 0;
    std::uint16_t beyond[ErrorStatistics::ulp_buckets]{}; ///< The pairs in the later buckets of the histogram.
  };

  WEFT_INLINE void measure(const Columns& columns, Index count, Rule rule, Found& result) const {
    const auto [actual, expected, bounds] = columns.of;
    const FloatSteps counter = steps_;
    Found found;
    std::uint16_t steps[width];
    WEFT_VECTORISE_ON_HOST
    for (Index lane = 0; lane < count; ++lane) {
      const double size = __builtin_fabs(expected[lane]);
      const double error = __builtin_fabs(actual[lane] - expected[lane]);
      const double allowed = rule.allowed(size, bounds[lane]);
      const double relative = error / size;
      const double share = error / allowed;
      found.squares = {found.squares.errors + error * error, found.squares.expected + size * size};
      found.largest[MeasurePlan::largest_error].take(error);
      found.largest[MeasurePlan::largest_expected].take(size);
      found.largest[MeasurePlan::largest_relative].take(size > 0 ? relative : 0);
      found.largest[MeasurePlan::largest_share].take(share > 0 ? share : 0);
      found.wrong += error <= allowed ? 0 : 1;
      found.refutations += size > allowed ? 1 : 0;
      steps[lane] = std::min<std::uint64_t>(counter.between(actual[lane], expected[lane]), +MeasurePlan::most_steps);
    }
    result = found;
    for (std::uint32_t bucket = 0, left = count; left > 0; left = result.beyond[bucket++]) {
      std::uint16_t later = 0;
      for (Index lane = 0; lane < count; ++lane)
        later += steps[lane] >> bucket != 0 ? 1 : 0;
      result.beyond[bucket] = later;
    }
  }

  std::optional<DataType> types_[mask_operand]; ///< By `PairOperand`.
  FloatSteps steps_;
};

} // namespace

void speed_up_on_host(const ComparedViews& views, const Rule& rule, ComparePasses& passes) {
  if (rule.by_bits || rule.tolerance.ulps > 0 || views.mask || !HostJudge::takes(views.actual.type) ||
      !HostJudge::takes(views.expected.type) || (views.bounds && !HostJudge::takes(views.bounds->type)))
    return;
  passes.measure_width = HostJudge::width;
  passes.measure = measure_with<Cpu, HostJudge>;
}

} // namespace weft
