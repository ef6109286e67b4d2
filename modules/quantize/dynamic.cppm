// Quantization for any rank and types, which the library compiles once.
export module weft.quantize:dynamic;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :format;

export namespace weft::detail {

/// A quantized tensor whose rank and types are values. It borrows its parts.
struct DynamicQuantized {
  QuantFormat<void> format;
  std::vector<Index> shape;
  std::size_t axis = 0;
  float global_scale = 1;
  DynamicView codes;       ///< Bytes.
  DynamicView scales;      ///< Their type is the format's.
  DynamicView zero_points; ///< Bytes. Only `ScaleRule::min_max` has any.

  /// Returns the axis of the scales along which the blocks of a row lie.
  [[nodiscard]] std::size_t scale_axis() const {
    return format.scale_layout == ScaleLayout::plain ? axis : shape.size() - 1;
  }
};

/// Checks the format, and returns the layouts of the parts, with no memory behind them.
[[nodiscard]] DynamicQuantized plan_quantized(const QuantFormat<void>& format, DataType scale_type,
                                              std::span<const Index> shape, const QuantOptions& options);

/// Puts a user's parts in the place of the planned ones. Throws unless they fit.
void adopt_parts(DynamicQuantized& planned, const DynamicView& codes, const DynamicView& scales,
                 const std::optional<DynamicView>& zero_points);

/// Swaps the last two axes.
[[nodiscard]] DynamicQuantized transposed(DynamicQuantized quantized);

/// For parts without gaps.
void set_all_bits(DynamicExecutor executor, const DynamicQuantized& quantized);

/// Returns the global scale of `ScaleRule::two_level`, and waits.
[[nodiscard]] float find_global_scale(DynamicExecutor executor, const DynamicView& values,
                                      const DynamicQuantized& planned);

void quantize_view(DynamicExecutor executor, const DynamicView& values, const DynamicQuantized& result);
void restore_view(DynamicExecutor executor, const DynamicQuantized& source, const DynamicView& values);

/// Returns how many bytes in the padding of the scales are not zero. It waits.
[[nodiscard]] Index dirty_scale_bytes(DynamicExecutor executor, const DynamicQuantized& quantized);

/// Returns the layout of the bytes that hold elements of a shape.
[[nodiscard]] DynamicView plan_packed(DataType element, std::span<const Index> shape, Packing packing,
                                      std::size_t axis);

/// Returns a user's codes as bytes. Throws unless they have the planned shape.
[[nodiscard]] DynamicView adopt_codes(const DynamicView& planned, const DynamicView& given);

void pack_view(DynamicExecutor executor, const DynamicView& elements, const DynamicView& bytes, Packing packing,
               std::size_t axis);
void unpack_view(DynamicExecutor executor, const DynamicView& bytes, const DynamicView& elements, Packing packing,
                 std::size_t axis);

/// Returns the view with an axis moved to the end.
[[nodiscard]] DynamicView with_axis_last(DynamicView view, std::size_t axis);

/// Memory with an element for each code, and no gaps. The axis is the fastest, and the others keep their order.
class UnpackedCodes {
public:
  UnpackedCodes(const DynamicQuantized& quantized, SpaceKind space);

  /// With the tensor's own order of axes.
  [[nodiscard]] const DynamicView& view() const { return view_; }

private:
  DynamicTensor memory_;
  DynamicView view_;
};

} // namespace weft::detail
