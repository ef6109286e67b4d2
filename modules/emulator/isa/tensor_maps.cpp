// The instructions with which a kernel edits a tensor map.
#include "isa/chunks.hpp"

namespace weft::machine {
namespace {

/// The enumerators are PTX's spellings.
enum class Field : uint8_t {
  // clang-format off
  global_address, rank, box_dim, global_dim, global_stride, element_stride, elemtype, interleave_layout, swizzle_mode,
  fill_mode
  // clang-format on
};

/// It is a store of that field.
void decode_replacement(Decoder& decoder) {
  Decoder::require(decoder.take("tile") && decoder.take("b1024"));
  const std::optional<Field> field = decoder.take_named<Field>();
  Decoder::require(field.has_value(), "it names no field of Hopper's");
  MemoryAccess access{.space = take_space(decoder)};
  const Register address = decoder.address(decoder.operand(), access);
  const uint64_t axis = *field >= Field::box_dim && *field <= Field::element_stride ? decoder.integer() : 0;
  Decoder::require(axis < TensorMap::most_axes, "it names no axis");
  const bool is_wide = *field == Field::global_address || *field == Field::global_stride;
  Register value = decoder.input(decoder.take_type({is_wide ? Type::b64 : Type::b32}));
  if (*field == Field::global_dim)
    value =
        decoder.compute(lanewise<uint32_t, uint32_t>([](uint32_t length) { return length - 1; }), Width::word, {value});
  if (*field == Field::global_stride && axis == TensorMap::most_axes - 1) // there is no stride past the last axis
    return;

  constexpr std::pair<std::size_t, Type> places[] = {
      {offsetof(TensorMap, address), Type::b64}, {offsetof(TensorMap, last_axis), Type::b8},
      {offsetof(TensorMap, box), Type::b16},     {offsetof(TensorMap, last_indices), Type::b32},
      {offsetof(TensorMap, strides), Type::b64}, {offsetof(TensorMap, steps), Type::b8},
      {offsetof(TensorMap, element), Type::b8},  {offsetof(TensorMap, interleave), Type::b8},
      {offsetof(TensorMap, swizzle), Type::b8},  {offsetof(TensorMap, fills_with_nan), Type::b8}};
  const auto [offset, type] = places[static_cast<int>(*field)];
  access.offset += static_cast<int64_t>(offset + axis * bytes_of(type));
  emit_access(decoder, Effect::store, access, type, address, {value});
}

/// The inputs are the lanes, and the two addresses.
void publish_map(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const int lane = first_lane(lanes);
  ChunkCopy copy{wave, instruction, lane, {Space::shared}, {Space::global}};
  copy.add_range(wave.get(instruction.inputs[1], lane), wave.get(instruction.inputs[2], lane), sizeof(TensorMap));
  copy.finish();
  if (wave.checks().races)
    fence(wave, lanes, MemoryScope::device, MemoryOrder::release);
}

void decode_tensor_map(Decoder& decoder) {
  if (decoder.take("replace"))
    return decode_replacement(decoder);
  take_sync_aligned(decoder);
  Decoder::require(decoder.take("cp_fenceproxy") && take_space(decoder) == Space::global &&
                   take_space(decoder) == Space::shared && decoder.take("tensormap::generic") &&
                   decoder.take("release") && take_scope(decoder));
  const std::vector addresses{whole_address(decoder, Space::global), whole_address(decoder, Space::shared)};
  Decoder::require(decoder.integer() == sizeof(TensorMap), "its size is unknown");
  decoder.function().traits.releases = true;
  emit_wave_sync(decoder);
  emit_for_wave(decoder, publish_map, {}, addresses, Spread::used);
  emit_wave_sync(decoder);
}

} // namespace

void add_tensor_map_opcodes(Opcodes& table) { table["tensormap"] = decode_tensor_map; }

} // namespace weft::machine
