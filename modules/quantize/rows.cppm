// The kernels of this module take every tensor as rows of evenly spaced elements. Any other goes through a copy.
module weft.quantize:rows;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

namespace weft {

/// Returns the last of the other axes.
constexpr std::size_t row_axis_beside(std::size_t axis, std::size_t rank) {
  return axis + 1 == rank ? rank - 2 : rank - 1;
}

struct RowMemory {
  Index address = 0;
  Index stride = 0; ///< In bytes, from row to row,
  Index step = 0;   ///< and within one.
};

/// Memory for an executor's kernels, with the rows along the last axis of a view.
class Rows {
public:
  enum class Spacing : std::uint8_t {
    even,
    gapless,
    even_or_across ///< Or long rows that lie side by side, as a transposed matrix has them.
  };

  Rows(detail::DynamicExecutor executor, detail::DynamicView view, DataType type, Spacing spacing = Spacing::even);

  [[nodiscard]] const RowMemory& memory() const { return memory_; }

  /// Brings the view's elements there first.
  [[nodiscard]] const RowMemory& read() const;

  /// Brings what a kernel has written to the view.
  void write_back() const;

private:
  detail::DynamicExecutor executor_;
  detail::DynamicView view_;
  std::optional<detail::DynamicTensor> copy_;
  RowMemory memory_;
};

/// The type in which the kernels take values of a type.
constexpr DataType value_type_for(DataType type) {
  return type == DataType::float16 || type == DataType::bfloat16 ? type : DataType::float32;
}

/// Calls `function(T{})` for such a type.
void visit_value_type(DataType type, const auto& function) {
  type == DataType::float16 ? function(Half{}) : type == DataType::bfloat16 ? function(BFloat16{}) : function(float{});
}

} // namespace weft
