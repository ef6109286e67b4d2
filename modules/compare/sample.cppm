// A sample of a comparison's elements, on the host, and what is judged by it.
module;
#include <weft/attributes.hpp>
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

/// A complex pair is turned so that its expected value is real. One that is masked, or is not finite, is all zeros.
struct SampledPair {
  Index slot;
  double actual;
  double expected;
  double distance;
  double bound;
  double allowed;
};

/// The pairs of a sample, by slot. Each field is an array of its own, so that the host takes them in vectors.
struct SampleColumns {
  double* actual;
  double* expected;
  double* distance;
  double* bound;
  double* allowed;

  [[nodiscard]] WEFT_INLINE SampledPair operator[](Index slot) const {
    return {slot, actual[slot], expected[slot], distance[slot], bound[slot], allowed[slot]};
  }
};

/// The elements of a sample, on their way to the host.
struct SampleCopies {
  /// Takes all of a small tensor, and else stretches from all over it. They depend only on the shape.
  explicit SampleCopies(const Judging& judging);

  /// Takes the stretches that hold these flat positions.
  SampleCopies(const Judging& judging, std::span<const Index> positions);

  StretchCopies copies;
  std::size_t sides[position_operand]{}; ///< The numbers of the copies, by `PairOperand`.
  std::optional<std::size_t> bound_parts;
  std::optional<std::size_t> deviations;

private:
  SampleCopies(const Judging& judging, std::vector<Stretch> stretches);
};

class Sample {
public:
  /// Waits for the copies.
  Sample(const Judging& judging, SampleCopies taken);

  [[nodiscard]] std::span<const Stretch> stretches() const { return taken_.copies.stretches(); }
  [[nodiscard]] WEFT_INLINE const SampleColumns& columns() const { return columns_; }

  /// These are of the finite pairs that no mask hides.
  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] std::vector<SampledPair> pairs() const;

  /// Calls `add(sums, pair)` for each slot of a stretch, or of all, in vectors: it should not branch, nor capture a
  /// reference, and its sums may be taken in any order.
  template <class Sums, class Add>
  [[nodiscard]] Sums fold(const Stretch& stretch, Sums sums, const Add& add) const {
    detail::with_fused_vectors([&]<int>() WEFT_INLINED {
      const SampleColumns from = columns_;
      const Add own_add = add;
      Sums own = sums;
      const Index end = stretch.slot + stretch.length;
      WEFT_VECTORISE_ON_HOST
      for (Index slot = stretch.slot; slot < end; ++slot) [[clang::always_inline]]
        own_add(own, from[slot]);
      sums = own;
    });
    return sums;
  }
  template <class Sums>
  [[nodiscard]] Sums fold(const Sums& sums, const auto& add) const {
    return fold({0, taken_.copies.elements(), 0}, sums, add);
  }

  /// Returns how many elements of the tensor each of the sample stands for.
  [[nodiscard]] double weight() const { return weight_; }

  /// Returns what the last step of a reference keeps of its errors, by slot, or null.
  [[nodiscard]] const detail::BoundParts* bound_parts() const;

  /// Returns the deviations of a chain in one run, by slot, or null.
  [[nodiscard]] const detail::Deviation* deviations(int run) const;

private:
  void read_pairs(const Judging& judging);

  SampleCopies taken_;
  double weight_;
  std::unique_ptr<double[]> memory_;
  SampleColumns columns_;
  std::vector<std::uint8_t> is_kept_;
  Index count_ = 0;
};

/// Returns the evidence that needs no pass over the whole, to which `add_statistics` then adds the rest.
[[nodiscard]] Evidence weigh_sample(const Judging& judging, const Sample& sample);
void add_statistics(const Judging& judging, const ErrorStatistics& statistics, const Sample& sample,
                    Evidence& evidence);

/// Without bounds, those need no sample.
[[nodiscard]] Evidence evidence_of_equal_values(const Judging& judging, const ErrorStatistics& statistics);

} // namespace weft
