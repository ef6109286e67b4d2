// Rotary position embedding, on the last axis.
export module weft.reference:rope;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Settings of `reference_rope`.
struct RopeOptions {
  bool interleaved = false; ///< Pairs neighbouring features, and not one from each half.
  Index rotated = 0;        ///< How many of the first features turn, or 0 for all. The others are copied.
  double base = 10000;      ///< Pair `i` turns by `position * base^(-2 * i / rotated)`.
  Precision precision = {};
};

namespace detail {
void rope(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& positions,
          const RopeOptions& options, ResultSink& result);
void rope_from_tables(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& cosines,
                      const DynamicOperand& sines, const RopeOptions& options, ResultSink& result);
} // namespace detail

/// The positions, which need not be whole, broadcast to the input's shape without its features.
template <ReferenceOperand Input, ReferenceOperand Positions, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_rope(const Input& input, const Positions& positions, const RopeOptions& options = {},
                                  const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::rope>(options), epilogue, input, positions);
}

/// The tables' last axis has an entry for each pair, or for each rotated feature. Their other axes broadcast.
template <ReferenceOperand Input, ReferenceOperand Cosines, ReferenceOperand Sines, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_rope(const Input& input, const Cosines& cosines, const Sines& sines,
                                  const RopeOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::rope_from_tables>(options), epilogue, input,
                                            cosines, sines);
}

} // namespace weft
