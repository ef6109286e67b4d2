// What a block-scaled format is. docs/quantize.md has the formulas.
export module weft.quantize:format;
import weft.prelude.standard;
import weft.tensor;

export namespace weft {

/// How a block's scale follows from its values. `amax` is their largest magnitude. The list may grow.
enum class ScaleRule : std::uint8_t {
  floor,     ///< A power of two, from `amax` rounded down: OCP's rule. Large elements saturate.
  round_up,  ///< The least power of two under which `amax` fits: cuBLAS's rule.
  ceil,      ///< A power of two, from `amax` rounded up.
  even,      ///< As `floor`, after `amax` is rounded to the element's digits.
  two_level, ///< NVFP4's: a narrow scale under one `float` for the whole tensor.
  amax,      ///< `amax` over the element's largest value.
  symmetric, ///< For integers around the middle of their range, which use its lowest value too.
  min_max,   ///< For unsigned integers that span the block's values, with a zero point.
};

/// How codes of under 8 bits share bytes. The list may grow.
enum class Packing : std::uint8_t {
  bytes,      ///< A byte for each.
  low_first,  ///< A stream of bits along the axis, from the lowest of each byte.
  high_first, ///< For 4 bits: the first of two in the high half.
  gptq,       ///< For 4 bits: eight along the axis in a 32-bit word, with the words of neighbouring rows side by side.
  awq,        ///< For 4 bits: eight neighbouring rows in a 32-bit word, in the order 0, 2, 4, 6, 1, 3, 5, 7.
};

/// The order of the scales in memory. The list may grow.
enum class ScaleLayout : std::uint8_t {
  plain,
  cublas, ///< Tiles of 128 rows and 4 columns.
  amd,    ///< Tiles of 32 rows and 8 columns, in a multiple of 256 rows.
};

/// Where a value goes that lies halfway between two codes.
enum class Ties : std::uint8_t { to_even, toward_zero, away_from_zero };

/// The elements that share a scale.
struct BlockShape {
  static constexpr Index whole = 0;
  Index rows = 1;    ///< Along the last of the other axes. `whole` takes all the other axes.
  Index length = 32; ///< Along the quantized axis.

  friend constexpr bool operator==(const BlockShape&, const BlockShape&) = default;
};

/// A block-scaled format. Copy one of those below, and change its fields.
/// `Scale` is `Float8E8M0`, `Float8E4M3`, `Half`, `BFloat16` or `float`.
template <class Scale>
struct QuantFormat {
  DataType element = DataType::float8_e4m3; ///< Of 8 bits or fewer.
  BlockShape block = {};
  ScaleRule rule = ScaleRule::floor;
  Packing packing = Packing::low_first;
  ScaleLayout scale_layout = ScaleLayout::plain;
  Ties ties = Ties::to_even;
  int fraction_bits = 0;           ///< An integer element stands for itself over 2 to this power.
  float least_range = 0;           ///< A smaller `amax`, or `max - min`, counts as this. Not for powers of two.
  float least_scale = 0;           ///< Likewise for the scale.
  bool infinity_saturates = false; ///< An infinite `amax` gives the largest power of two, and not NaN.

  /// Returns the same with scales of another type.
  template <class Other>
  [[nodiscard]] constexpr QuantFormat<Other> with_scales() const {
    return {element, block,         rule,        packing,     scale_layout,
            ties,    fraction_bits, least_range, least_scale, infinity_saturates};
  }

  friend constexpr bool operator==(const QuantFormat&, const QuantFormat&) = default;
};

/// MXFP8: E4M3 under a power of two for each 32.
inline constexpr QuantFormat<Float8E8M0> mxfp8{};
/// MXFP8 with E5M2.
inline constexpr QuantFormat<Float8E8M0> mxfp8_e5m2{DataType::float8_e5m2};
/// MXFP6 with E2M3.
inline constexpr QuantFormat<Float8E8M0> mxfp6{DataType::float6_e2m3};
/// MXFP6 with E3M2.
inline constexpr QuantFormat<Float8E8M0> mxfp6_e3m2{DataType::float6_e3m2};
/// MXFP4: E2M1 under a power of two for each 32.
inline constexpr QuantFormat<Float8E8M0> mxfp4{DataType::float4_e2m1};
/// MXINT8: bytes with six fraction bits.
inline constexpr QuantFormat<Float8E8M0> mxint8{.element = DataType::int8, .fraction_bits = 6};
/// NVFP4: E2M1 under an E4M3 scale for each 16, and one global scale.
inline constexpr QuantFormat<Float8E4M3> nvfp4{DataType::float4_e2m1, {1, 16}, ScaleRule::two_level};

/// E4M3 under one scale.
inline constexpr QuantFormat<float> fp8_per_tensor{
    .block = {BlockShape::whole, BlockShape::whole}, .rule = ScaleRule::amax, .least_range = 1e-4F};
/// E4M3 under a scale for each row.
inline constexpr QuantFormat<float> fp8_per_row{
    .block = {1, BlockShape::whole}, .rule = ScaleRule::amax, .least_range = 1e-4F};
/// E4M3 under a scale for each 128 of a row.
inline constexpr QuantFormat<float> fp8_1x128{.block = {1, 128}, .rule = ScaleRule::amax, .least_range = 1e-4F};
/// E4M3 under a scale for each square of 128.
inline constexpr QuantFormat<float> fp8_128x128{.block = {128, 128}, .rule = ScaleRule::amax, .least_range = 1e-4F};

/// Four bits, with a scale and a zero point for each 128.
inline constexpr QuantFormat<float> int4_asymmetric{
    .element = DataType::uint4, .block = {1, 128}, .rule = ScaleRule::min_max, .least_range = 1e-5F};
/// Four bits around 8, with a scale for each 128.
inline constexpr QuantFormat<float> int4_symmetric{
    .element = DataType::uint4, .block = {1, 128}, .rule = ScaleRule::symmetric, .least_range = 1e-5F};

/// What belongs to a tensor, and not to its format.
struct QuantOptions {
  Index axis = -1; ///< Blocks lie along it.
  /// For `ScaleRule::two_level`: what the values were multiplied by. If there is none, `quantize` finds it and waits.
  std::optional<float> global_scale = {};
};

} // namespace weft
