// What a texture or surface object stands for.
#pragma once
#include "ptx/syntax.hpp"

namespace weft::machine {

struct Texture {
  enum class Edge : std::uint8_t { wrap, clamp, mirror, border };

  std::uint64_t address = 0, pitch = 0;
  Triple lengths{1, 1, 1}; ///< Layers and the faces of a cube lie along the last axis.
  int channels = 1;
  Type channel_type = Type::f32;
  std::array<Edge, 3> edges{};
  std::array<float, 4> border{};
  bool is_linear_memory = false, has_normalised_coordinates = false, interpolates = false, normalises_values = false;

  [[nodiscard]] std::uint32_t texel_bytes() const { return channels * bytes_of(channel_type); }
};

using Textures = std::unordered_map<std::uint64_t, Texture>;

} // namespace weft::machine
