// A tensor map: what a tensor copy knows of the tensor in global memory, and of the box that it moves.
#pragma once
#include "ptx/syntax.hpp"

#include <functional>
#include <span>

namespace weft::machine {

inline constexpr std::uint32_t chunk_bytes = 16; ///< What copies and swizzles move as one.

/// Returns where a swizzle over `span` bytes puts a shared address. A span of one chunk is none.
[[nodiscard]] constexpr std::uint32_t swizzled(std::uint32_t address, std::uint32_t span, std::uint32_t first_row = 0) {
  return address ^ ((address / 128 - first_row) * chunk_bytes & (span - 1));
}

/// The layout is weft's own. Kernels also build one from zeros, field by field.
struct TensorMap {
  static constexpr int most_axes = 5;

  /// In the order of `tensormap.replace`.
  enum class Element : std::uint8_t { u8, u16, u32, s32, u64, s64, f16, f32, f32_ftz, f64, bf16, tf32, tf32_ftz };

  std::uint64_t address;
  std::uint64_t left_alone;                         ///< CuTe clears a bit of the second word.
  std::array<std::uint64_t, most_axes - 1> strides; ///< In bytes, from the second axis on.
  std::array<std::uint32_t, most_axes> last_indices;
  std::array<std::uint16_t, most_axes> box; ///< For im2col: the channels, and then the pixels.
  std::array<std::int16_t, most_axes - 2> lower_corner, upper_corner;
  std::array<std::uint8_t, most_axes> steps;
  std::uint8_t last_axis, interleave, swizzle, fills_with_nan, is_im2col;
  Element element;
  std::array<std::uint8_t, 27> zeros;

  /// Returns the type in which a reduction works.
  [[nodiscard]] Type type() const;
  [[nodiscard]] std::uint32_t swizzle_span() const { return chunk_bytes << swizzle; }
  [[nodiscard]] std::uint32_t row_bytes() const { return box[0] * bytes_of(type()); }

  /// Returns the rule that it breaks, if any.
  [[nodiscard]] std::string_view flaw() const;

  /// Calls `visit` for each row of the box, with the address of its element 0 if it is within the tensor.
  /// The offsets are an im2col copy's.
  void for_each_row(std::span<const std::int32_t> coordinates, std::span<const std::int32_t> offsets,
                    const std::function<void(std::optional<std::uint64_t>)>& visit) const;
};
static_assert(sizeof(TensorMap) == 128);

} // namespace weft::machine
