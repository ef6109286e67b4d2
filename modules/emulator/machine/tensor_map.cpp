#include "machine/tensor_map.hpp"

#include "machine/launch.hpp"

#include <algorithm>

namespace weft::machine {

Type TensorMap::type() const {
  using enum Type;
  constexpr Type types[] = {u8, u16, u32, s32, u64, s64, f16, f32, f32, f64, bf16, f32, f32};
  return types[static_cast<int>(element)];
}

std::string_view TensorMap::flaw() const {
  if (address == 0 || last_axis >= most_axes || element > Element::tf32_ftz || interleave > 2 || swizzle > 3 ||
      fills_with_nan > 1 || is_im2col > 1 || zeros != decltype(zeros){})
    return "it was never encoded, or a field is out of its range";
  const std::uint64_t alignment = interleave == 2 ? 32 : 16;
  if (address % alignment != 0)
    return "the tensor's address is misaligned";
  for (int axis = 0; axis <= last_axis; ++axis) {
    if (axis > 0 && (strides[axis - 1] % alignment != 0 || strides[axis - 1] >> 40 != 0))
      return "a stride is no multiple of 16 bytes below 2^40";
    if (steps[axis] < 1 || steps[axis] > 8)
      return "an element stride is not from 1 to 8";
    if ((is_im2col == 0 || axis < 2) && (box[axis] < 1 || box[axis] > (is_im2col != 0 && axis == 1 ? 1024 : 256)))
      return "the box is empty or too long";
  }
  if ((interleave != 0 || is_im2col != 0) && last_axis < 2)
    return "it has too few axes";
  if (row_bytes() % chunk_bytes != 0 || (interleave == 0 && swizzle != 0 && row_bytes() > swizzle_span()))
    return "a row of the box is no multiple of 16 bytes, or is longer than the swizzle";
  std::uint64_t box_bytes = row_bytes();
  for (int axis = 1; axis <= (is_im2col != 0 ? 1 : last_axis); ++axis)
    box_bytes *= is_im2col != 0 ? box[axis] : (box[axis] + steps[axis] - 1) / steps[axis];
  if (box_bytes > Card::shared_per_multiprocessor)
    return "no shared memory holds the box";
  if (fills_with_nan != 0 && !is_floating(type()))
    return "it fills integers with NaN";
  return {};
}

void TensorMap::for_each_row(std::span<const std::int32_t> coordinates, std::span<const std::int32_t> offsets,
                             const std::function<void(std::optional<std::uint64_t>)>& visit) const {
  std::array<std::int64_t, most_axes> at{};
  std::ranges::copy(coordinates, at.begin());
  for (int rows = 0; is_im2col == 0 || rows < box[1]; ++rows) {
    std::optional row = address;
    for (std::size_t axis = 1; axis <= last_axis && row; ++axis) {
      const std::int64_t index = at[axis] + (axis <= offsets.size() ? offsets[axis - 1] : 0);
      row = index >= 0 && index <= last_indices[axis] ? std::optional{*row + index * strides[axis - 1]} : std::nullopt;
    }
    visit(row);

    int axis = 1;
    for (; axis <= last_axis; ++axis) {
      at[axis] += steps[axis];
      if (is_im2col != 0 ? axis == last_axis || at[axis] <= std::int64_t{last_indices[axis]} + upper_corner[axis - 1]
                         : at[axis] - coordinates[axis] < box[axis])
        break;
      at[axis] = is_im2col != 0 ? lower_corner[axis - 1] : coordinates[axis];
    }
    if (axis > last_axis)
      return;
  }
}

} // namespace weft::machine
