// Bounds from noisy runs, for a computation of many steps.
//
// Carrying a worst case from step to step multiplies it at each, until it is larger than the values. So the whole
// computation is run again several times, each with other rounding errors of the size that a kernel would make. How far
// those runs stray from the exact one shows how errors really grow, cancel and correlate. docs/error-model.md has the
// method, and what it was measured against.
export module weft.reference:noise;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :result;

export namespace weft::detail {

/// Returns the values that a kernel might have for a reference in one of the `noisy_runs`, packed. They depend only on
/// the reference and the run, so two uses of one result see the same.
[[nodiscard]] DynamicTensor noisy_values(DynamicExecutor executor, const DynamicReference& reference, int run);

/// Returns the values at the upper or the lower end of their bounds.
[[nodiscard]] DynamicTensor extreme_values(DynamicExecutor executor, const DynamicReference& reference, bool upper);

/// How the runs' spread becomes a bound.
struct SpreadRule {
  double spreads = 8;      ///< In a bound. Pooled over rows, 10^8 elements needed 6.4.
  double own_rounding = 0; ///< One more relative error, of the step itself.
  /// No spread is far below the tensor's usual one, since another formula may reach a small value by cancelling.
  bool has_floor = false;
};

/// Gathers how the runs of one result differ from its exact values.
class NoisyResult {
public:
  /// It gives the draft its deviations.
  explicit NoisyResult(DynamicReference& draft);

  /// The values are packed doubles.
  void add_noisy_run(DynamicExecutor executor, int run, const DynamicView& values) const;

  /// For a run with far larger errors, which finds the jumps that noise seldom reaches.
  void add_extreme_run(DynamicExecutor executor, const DynamicView& values, double margin = 1);
  void forget_extreme_runs() { jumps_.reset(); }

  /// Adds to each bound a multiple of the deviations' spread, pooled over its row, or its jump if that is larger.
  /// The result stays a draft if that is asked for.
  void finish(DynamicExecutor executor, const SpreadRule& rule, bool stays_draft) const;

private:
  const DynamicReference* draft_;
  std::optional<DynamicTensor> jumps_;
};

} // namespace weft::detail
