// The driver's calls that make tensor maps.
#include "host/driver.hpp"
#include "machine/tensor_map.hpp"

#include <cstring>

using namespace weft::machine;

namespace {

template <class Narrow, class Wide>
Narrow narrowed(Wide value) {
  require(std::in_range<Narrow>(value));
  return static_cast<Narrow>(value);
}

TensorMap map_of(CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* lengths,
                 const cuuint64_t* strides, const cuuint32_t* steps, CUtensorMapInterleave interleave,
                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  using enum TensorMap::Element;
  constexpr std::array elements{u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, f32_ftz, tf32, tf32_ftz};
  require(static_cast<std::size_t>(type) < elements.size() && rank - 1 < TensorMap::most_axes && lengths != nullptr &&
          steps != nullptr && strides != nullptr && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  TensorMap map{};
  map.address = address_of(address);
  map.element = elements[type];
  map.last_axis = static_cast<std::uint8_t>(rank - 1);
  map.interleave = narrowed<std::uint8_t, unsigned>(interleave);
  map.swizzle = narrowed<std::uint8_t, unsigned>(swizzle);
  map.fills_with_nan = narrowed<std::uint8_t, unsigned>(fill);
  std::copy_n(strides, rank - 1, map.strides.begin());
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    map.last_indices[axis] = narrowed<std::uint32_t>(lengths[axis] - 1);
    map.steps[axis] = narrowed<std::uint8_t>(steps[axis]);
  }
  return map;
}

void store(const TensorMap& map, CUtensorMap* to) {
  TensorMap placed = map;
  placed.address = map.address != 0 ? map.address : 32; // libraries encode a map first, and give it its tensor later
  require(to != nullptr && address_of(to) % 64 == 0 && placed.flaw().empty());
  std::memcpy(to, &map, sizeof map);
}

} // namespace

WEFT_API CUresult cuTensorMapEncodeTiled(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                         const cuuint64_t* lengths, const cuuint64_t* strides, const cuuint32_t* box,
                                         const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                         CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                         CUtensorMapFloatOOBfill fill) {
  return as_driver([&](Runtime&) {
    TensorMap map = map_of(type, rank, address, lengths, strides, steps, interleave, swizzle, promotion, fill);
    require(box != nullptr);
    std::transform(box, box + rank, map.box.begin(), narrowed<std::uint16_t, cuuint32_t>);
    store(map, to);
  });
}

WEFT_API CUresult cuTensorMapEncodeIm2col(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                          const cuuint64_t* lengths, const cuuint64_t* strides, const int* lower_corner,
                                          const int* upper_corner, cuuint32_t channels, cuuint32_t pixels,
                                          const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                          CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                          CUtensorMapFloatOOBfill fill) {
  return as_driver([&](Runtime&) {
    TensorMap map = map_of(type, rank, address, lengths, strides, steps, interleave, swizzle, promotion, fill);
    require(rank >= 3 && lower_corner != nullptr && upper_corner != nullptr);
    map.is_im2col = 1;
    map.box = {narrowed<std::uint16_t>(channels), narrowed<std::uint16_t>(pixels)};
    const int limit = 1 << (16 / (rank - 2) - 1);
    for (cuuint32_t axis = 0; axis < rank - 2; ++axis) {
      const auto [least, most] = std::minmax(lower_corner[axis], upper_corner[axis]);
      require(least >= -limit && most < limit &&
              std::int64_t{map.last_indices[axis + 1]} + upper_corner[axis] >= lower_corner[axis]);
      map.lower_corner[axis] = static_cast<std::int16_t>(lower_corner[axis]);
      map.upper_corner[axis] = static_cast<std::int16_t>(upper_corner[axis]);
    }
    store(map, to);
  });
}

WEFT_API CUresult cuTensorMapReplaceAddress(CUtensorMap* to, void* address) {
  return as_driver([&](Runtime&) {
    auto map = std::bit_cast<TensorMap>(output(to));
    map.address = address_of(address);
    store(map, to);
  });
}
