export module weft.reference:precision;
import weft.prelude.standard;
import weft.numeric;

export namespace weft {

/// The arithmetic of the kernel under test, from which a reference derives its bounds.
/// What is left out follows from the types of the operands and of the actual tensor (docs/references.md).
struct Precision {
  NumberFormat input = {}; ///< What the kernel rounds its operands to, if they are any finer.
  NumberFormat accumulator = {};
  NumberFormat output = {};
  Index block = 0; ///< If not 0, the kernel sums this many terms at a time, and then adds up those sums.
};

} // namespace weft

namespace weft {

/// The type of an operand, or of its codes.
struct OperandType {
  DataType type;
  bool is_scaled = false; ///< By more than powers of two, so that its values have more digits than its codes.
};

} // namespace weft
