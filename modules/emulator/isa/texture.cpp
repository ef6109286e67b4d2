// Textures and surfaces, without mipmaps. Interpolation has weights of 8 fraction bits, as on the card.
#include "isa/formats.hpp"
#include "isa/lanewise.hpp"
#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

/// `Modes::operation`. A layer's number comes first among the coordinates.
enum class Geometry : uint8_t { line, plane, volume, line_layers, plane_layers, cube, cube_layers };

int axes_of(Geometry geometry) { return std::array{1, 2, 3, 1, 2, 3, 3}[static_cast<int>(geometry)]; }
bool has_layers(Geometry geometry) {
  return geometry == Geometry::line_layers || geometry == Geometry::plane_layers || geometry == Geometry::cube_layers;
}

const Texture& texture_of(Wave& wave, const Instruction& instruction, int lane) {
  const auto found = wave.launch().textures->find(wave.get(instruction.inputs[0], lane));
  if (found == wave.launch().textures->end())
    wave.fail(Fault::illegal_address, "bad texture", instruction, lane,
              "uses a handle that is no live texture or surface object");
  return found->second;
}

using Texel = std::array<double, 4>;
using Place = std::array<int64_t, 3>;

uint64_t address_in(const Texture& texture, const Place& place) {
  return texture.address + (place[2] * texture.lengths[1] + place[1]) * texture.pitch +
         place[0] * texture.texel_bytes();
}

class Sampler {
public:
  Sampler(Wave& wave, const Instruction& instruction, int lane)
      : wave_{wave}, instruction_{instruction}, lane_{lane}, texture_{texture_of(wave, instruction, lane)} {}

  Texel sample() {
    const auto geometry = Geometry{instruction_.modes.operation};
    const bool is_by_integers = instruction_.modes.source_type == Type::s32;
    std::size_t next = 1;
    const auto take = [&] { return static_cast<uint32_t>(wave_.get(instruction_.inputs[next++], lane_)); };
    int64_t layer = has_layers(geometry) ? take() : 0;
    std::array<float, 3> point{};
    Place whole{};
    axes_ = axes_of(geometry);
    for (int axis = 0; axis < axes_; ++axis)
      point[axis] = std::bit_cast<float>(static_cast<uint32_t>(whole[axis] = static_cast<int32_t>(take())));
    is_cube_ = geometry >= Geometry::cube;
    if (is_cube_)
      layer = 6 * layer + project_on_face(point);
    if (axes_ < 3)
      whole[2] = std::min<int64_t>(layer, texture_.lengths[2] - 1);
    if (is_by_integers)
      return texel_at(whole);

    std::array<double, 3> weights{};
    for (int axis = 0; axis < axes_; ++axis) {
      const float scaled = texture_.has_normalised_coordinates || is_cube_
                               ? point[axis] * static_cast<float>(texture_.lengths[axis])
                               : point[axis];
      const double fixed = std::floor(std::clamp<double>(scaled == scaled ? scaled : 0, -0x1p40, 0x1p40) * 256 +
                                      (texture_.interpolates ? 0.5 - 128 : 0)) /
                           256;
      whole[axis] = static_cast<int64_t>(std::floor(fixed));
      weights[axis] = texture_.interpolates ? fixed - std::floor(fixed) : 0;
    }
    return blend(whole, weights, axes_);
  }

private:
  /// Returns the face, and leaves the point within it.
  int project_on_face(std::array<float, 3>& point) {
    const auto [x, y, z] = point;
    const int axis = std::abs(x) > std::abs(y) && std::abs(x) > std::abs(z) ? 0 : std::abs(y) > std::abs(z) ? 1 : 2;
    const int face = 2 * axis + (point[axis] < 0 ? 1 : 0);
    const float reach = std::abs(point[axis]);
    point = {(std::array{-z, z, x, x, x, -x}[face] / reach + 1) / 2,
             (std::array{-y, -y, z, -z, -y, -y}[face] / reach + 1) / 2, 0};
    axes_ = 2;
    return face;
  }

  Texel blend(Place place, const std::array<double, 3>& weights, int axes) {
    if (axes-- == 0)
      return texel_at(place);
    Texel near = blend(place, weights, axes);
    if (weights[axes] == 0)
      return near;
    ++place[axes];
    const Texel far = blend(place, weights, axes);
    for (std::size_t channel = 0; channel < near.size(); ++channel)
      near[channel] = near[channel] * (1 - weights[axes]) + far[channel] * weights[axes];
    return near;
  }

  /// Returns false if the place is on the border.
  bool bring_inside(int64_t& index, int axis) const {
    const int64_t length = texture_.lengths[axis];
    Texture::Edge edge = is_cube_                    ? Texture::Edge::clamp
                         : texture_.is_linear_memory ? Texture::Edge::border
                                                     : texture_.edges[axis];
    if (edge != Texture::Edge::border && !texture_.has_normalised_coordinates)
      edge = Texture::Edge::clamp;
    const int64_t folded = (index % (2 * length) + 2 * length) % (2 * length);
    if (edge == Texture::Edge::wrap || edge == Texture::Edge::mirror)
      index = edge == Texture::Edge::wrap ? folded % length : std::min(folded, 2 * length - 1 - folded);
    else if (edge == Texture::Edge::clamp)
      index = std::clamp<int64_t>(index, 0, length - 1);
    return index >= 0 && index < length;
  }

  Texel texel_at(Place place) {
    for (int axis = 0; axis < axes_; ++axis)
      if (!bring_inside(place[axis], axis))
        return {texture_.border[0], texture_.border[1], texture_.border[2], texture_.border[3]};
    Addresses addresses{};
    addresses[lane_] = address_in(texture_, place);
    Targets targets;
    locate(wave_, {instruction_, Space::global, texture_.texel_bytes(), Effect::load}, addresses, lane_bit(lane_),
           targets);

    const Type type = texture_.channel_type;
    Texel texel{};
    for (int channel = 0; channel < texture_.channels; ++channel) {
      uint32_t bits = 0;
      std::memcpy(&bits, targets.data[lane_] + channel * bytes_of(type), bytes_of(type));
      if (targets.tracked != 0 && targets.undefined[lane_][channel * bytes_of(type)] != std::byte{})
        wave_.frame->undefined.spoil_wholly(instruction_.outputs[channel], lane_bit(lane_),
                                            origin_at(wave_, instruction_, addresses[lane_]));
      texel[channel] = is_floating(type) ? to_double(format_of(type), bits)
                                         : static_cast<double>(extended(bits, bits_of(type), is_signed(type)));
      if (texture_.normalises_values && !is_floating(type))
        texel[channel] = std::max(
            texel[channel] / static_cast<double>((1ULL << (bits_of(type) - (is_signed(type) ? 1 : 0))) - 1), -1.0);
    }
    return texel;
  }

  Wave& wave_;
  const Instruction& instruction_;
  int lane_, axes_ = 0;
  bool is_cube_ = false;
  const Texture& texture_;
};

void fetch(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Texel texel = Sampler{wave, instruction, lane}.sample();
    const Texture& texture = texture_of(wave, instruction, lane);
    const bool gives_floats = is_floating(texture.channel_type) || texture.normalises_values;
    for (std::size_t channel = 0; channel < texel.size(); ++channel)
      wave.set(instruction.outputs[channel], lane,
               gives_floats ? std::bit_cast<uint32_t>(static_cast<float>(texel[channel]))
                            : static_cast<uint32_t>(static_cast<int64_t>(texel[channel])));
  }
}

/// Returns the handle and the coordinates of `[handle, {x, y}]`.
std::vector<Register> take_place(Decoder& decoder, Geometry geometry) {
  const Operand& place = decoder.operand();
  const std::size_t count = axes_of(geometry) + (has_layers(geometry) ? 1 : 0);
  Decoder::require(place.kind == Operand::Kind::address && place.items.size() == 2 &&
                       place.items[1].items.size() >= count,
                   "an operand has the wrong form");
  std::vector inputs{decoder.input(place.items[0], Type::b64)};
  for (const Operand& coordinate : std::span{place.items[1].items}.first(count))
    inputs.push_back(decoder.input(coordinate, Type::b32));
  return inputs;
}

void decode_fetch(Decoder& decoder) {
  const auto geometry = Geometry(decoder.take_one({"1d", "2d", "3d", "a1d", "a2d", "cube", "acube"}));
  decoder.take("base");
  const Modes modes{.type = decoder.take_type({Type::u32, Type::s32, Type::f32}),
                    .source_type = decoder.take_type({Type::s32, Type::f32}),
                    .operation = static_cast<uint8_t>(geometry)};
  const std::vector<Register> outputs = decoder.outputs(Type::b32);
  Decoder::require(decoder.take("v4") && outputs.size() == 4);
  Instruction& instruction = decoder.emit(fetch, outputs, take_place(decoder, geometry), Spread::used);
  instruction.modes = modes;
  instruction.memory.is_non_coherent = true;
}

enum class OutsideSurface : uint8_t { trap, clamp, zero };

/// Gives a texel's address, and whether there is one. A surface's first coordinate counts bytes. `target` has those of
/// the access.
void address_in_surface(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto geometry = Geometry{instruction.modes.operation};
  const auto outside = OutsideSurface(instruction.modes.immediate);
  for (const int lane : LanesOf{lanes}) {
    const Texture& surface = texture_of(wave, instruction, lane);
    Place place{};
    for (std::size_t index = 1; index < instruction.inputs.size(); ++index)
      place[has_layers(geometry) ? (index + 1) % 3 : index - 1] =
          static_cast<int32_t>(wave.get(instruction.inputs[index], lane));
    const Place last{int64_t{surface.lengths[0]} * surface.texel_bytes() - instruction.target, surface.lengths[1] - 1,
                     surface.lengths[2] - 1};
    Place inside;
    for (std::size_t axis = 0; axis < place.size(); ++axis)
      inside[axis] = std::max<int64_t>(std::min(place[axis], last[axis]), 0);
    if (inside != place && outside == OutsideSurface::trap)
      wave.fail(Fault::illegal_address, "out of bounds", instruction, lane, "goes outside a surface");
    wave.set(instruction.outputs[0], lane, address_in(surface, {0, inside[1], inside[2]}) + inside[0]);
    wave.set(instruction.outputs[1], lane, inside == place || outside == OutsideSurface::clamp ? 1 : 0);
  }
}

void decode_surface_access(Decoder& decoder) {
  const bool loads = decoder.opcode() == "suld";
  const auto geometry = Geometry(decoder.take_one({"1d", "2d", "3d", "a1d", "a2d"}));
  Decoder::require(decoder.take("b"));
  decoder.take_any({"ca", "cg", "cs", "cv", "wb", "wt"});
  const Type type = decoder.take_type({Type::b8, Type::b16, Type::b32, Type::b64});
  std::vector<Register> values = loads ? decoder.outputs(type) : std::vector<Register>{};
  const std::vector<Register> place = take_place(decoder, geometry);
  values = loads ? values : decoder.inputs(type);
  Decoder::require(values.size() == take_vector_length(decoder) && values.size() <= 4, "a list has the wrong length");

  const Register address = decoder.temporary(Width::wide);
  const Register is_inside = decoder.temporary(Width::predicate);
  decoder.emit(copier(Width::predicate), {is_inside}, {decoder.constant(0, Width::predicate)}).is_guarded = false;
  Instruction& locating = decoder.emit(address_in_surface, {address, is_inside}, place, Spread::used);
  locating.modes = {.operation = static_cast<uint8_t>(geometry),
                    .immediate = static_cast<uint32_t>(decoder.take_one({"trap", "clamp", "zero"}))};
  locating.target = static_cast<uint32_t>(values.size() * bytes_of(type));
  for (const Register& value : loads ? values : std::vector<Register>{})
    decoder.emit(copier(value.width), {value}, {decoder.constant(0, value.width)});
  Instruction& access =
      emit_access(decoder, loads ? Effect::load : Effect::store, {.space = Space::global}, type, address, values);
  access.is_guarded = true;
  access.guard = is_inside;
  access.guard_flip = 0;
}

} // namespace

void add_texture_opcodes(Opcodes& table) {
  table["tex"] = decode_fetch;
  table["suld"] = table["sust"] = decode_surface_access;
}

} // namespace weft::machine
