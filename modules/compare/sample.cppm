// A sample of a comparison's elements, on the host, and what is judged by it.
module weft.compare:sample;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.reference;
import :compare_passes;
import :comparison;
import :evidence;
import :pair_reader;
import :sample_kernels;
import :tolerance;
import :verdict;

namespace weft {

/// One comparison against one set of values, with its criteria worked out.
struct Judging {
  /// Where the allowance comes from, which decides what rounding can explain.
  enum class Source : std::uint8_t { usual_tolerance, reference, caller };

  detail::DynamicExecutor executor;
  ComparedViews views; ///< The executor can read them.
  detail::DynamicShard shard;
  const detail::OwnTypes& types;
  Rule rule = {};
  Source source = Source::caller;
  Tolerance named = {}; ///< The part of the rule that the caller gave.
  bool has_named_bounds = false;
  const detail::DynamicReference* reference = nullptr; ///< Null unless its bounds count.
  bool has_own_bounds = false;                         ///< They are those of integers or of `double`.
  detail::NumberGrid stored = {};                      ///< That of the coarsest type that the values went through last.
};

/// A finite pair that no mask hides. A complex one is turned so that its expected value is real.
struct SampledPair {
  Index slot;
  double actual;
  double expected;
  double distance;
  double bound;
  double allowed;
};

class Sample {
public:
  /// Takes all of a small tensor, and else stretches from all over it. They depend only on the shape.
  explicit Sample(const Judging& judging);

  /// Takes the stretches that hold these flat positions.
  Sample(const Judging& judging, std::span<const Index> positions);

  struct Part {
    Stretch stretch;
    std::span<const SampledPair> pairs;
  };

  [[nodiscard]] const std::vector<SampledPair>& pairs() const { return pairs_; }
  [[nodiscard]] std::vector<Part> parts() const;

  /// Returns how many elements of the tensor each of the sample stands for.
  [[nodiscard]] double weight() const { return weight_; }

  /// Returns the `ErrorBound` of the last step of a reference.
  [[nodiscard]] auto error_of(const SampledPair& pair) const { return bound_parts_[pair.slot].of(pair.bound); }

  /// Returns the deviations of a chain in one run, by slot, or null.
  [[nodiscard]] const detail::Deviation* deviations(int run) const {
    return deviations_ != nullptr ? deviations_ + run * copies_.elements() : nullptr;
  }

private:
  Sample(const Judging& judging, std::vector<Stretch> stretches);

  std::vector<Stretch> stretches_;
  StretchCopies copies_;
  double weight_;
  std::vector<SampledPair> pairs_;
  const detail::BoundParts* bound_parts_ = nullptr;
  const detail::Deviation* deviations_ = nullptr;
};

/// Returns the evidence that needs no pass over the whole, to which `add_statistics` then adds the rest.
[[nodiscard]] Evidence weigh_sample(const Judging& judging, const Sample& sample);
void add_statistics(const Judging& judging, const ErrorStatistics& statistics, const Sample& sample,
                    Evidence& evidence);

/// Without bounds, those need no sample.
[[nodiscard]] Evidence evidence_of_equal_values(const Judging& judging, const ErrorStatistics& statistics);

} // namespace weft
