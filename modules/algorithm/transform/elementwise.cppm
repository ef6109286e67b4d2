// Runs a loop that writes one tensor from others, whether or not they overlap.
export module weft.algorithm:elementwise;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

export namespace weft::detail {

/// Runs a loop whose operand 0 is its output.
struct LoopBody {
  void (*run)(const void* context, DynamicExecutor executor, const Loop& loop);
  const void* context = nullptr;
};

enum class FirstOperand : std::uint8_t { read, written };

/// Runs the body on the whole shape or, where operands in different orders would make it slow, on copies of one piece
/// after another. A written operand may overlap the others only element for element.
void run_in_one_order(DynamicExecutor executor, std::span<const Index> shape, std::span<const Operand> operands,
                      FirstOperand first, LoopBody body);

/// Checks the output, which is operand 0, and runs the body. If the output overlaps an
/// input other than element for element, it goes through scratch memory.
void run_elementwise(const char* operation, DynamicExecutor executor, std::span<const Index> shape,
                     std::span<const Operand> operands, LoopBody body);

/// The body that copies operand 1 to operand 0, byte for byte.
void copy_loop(const void* unused, DynamicExecutor executor, const Loop& loop);

} // namespace weft::detail
