// The planner's view of an operation: a loop nest over byte addresses, free of rank and type.
export module weft.kernel:loop;
import weft.prelude.standard;
import weft.tensor;

export namespace weft::detail {

/// Of one loop, after merging.
inline constexpr std::size_t max_axes = 16;
inline constexpr std::size_t max_operands = 8;

/// More axes than this cannot all be longer than 1.
inline constexpr std::size_t max_long_axes = 63;

/// A tensor, or any other linear function of the index, such as the flat position.
struct Operand {
  Index address = 0; ///< Of index zero.
  Index element_bytes = 1;
  const Index* strides = nullptr; ///< In elements.
};

/// It refers to the view's strides.
template <class T, std::size_t Rank, class Space>
[[nodiscard]] Operand operand_of(const TensorView<T, Rank, Space>& view) {
  return {reinterpret_cast<Index>(view.data()), sizeof(T), view.strides().data()};
}

[[nodiscard]] inline Operand operand_of(const DynamicView& view) {
  return {view.address, view.element_bytes, view.strides.data()};
}

using LoopAxis = JointAxis<max_operands>;

struct Loop {
  std::size_t operands = 0;
  Index addresses[max_operands]{};
  Index element_bytes[max_operands]{};
  InlineVector<LoopAxis, max_axes + 1> axes; ///< Slowest first, with strides in bytes. None has length 1.

  [[nodiscard]] Index count() const;
};

/// Orders the axes as operand 0 lies in memory, and merges them. The shape must have elements.
[[nodiscard]] Loop make_loop(std::span<const Index> shape, std::span<const Operand> operands);

/// Throws unless each index of the output has an element of its own.
void check_writable(const char* operation, std::span<const Index> shape, const Index* strides);

} // namespace weft::detail
