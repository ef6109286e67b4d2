#include "isa/transfer.hpp"

namespace weft::machine {
namespace {

template <class T>
void load_as(Wave& wave, const Instruction& instruction, std::span<const Register> registers, const Targets& targets,
             LaneMask lanes) {
  for (std::size_t index = 0; index < registers.size(); ++index) {
    if ((instruction.memory.unused_elements >> index & 1) != 0)
      continue;
    const std::size_t offset = index * sizeof(T);
    gather<T>(wave, registers[index].slot, lanes, [&](int lane) { return targets.data[lane] + offset; });

    T any = 0;
    if (targets.tracked == all_lanes)
      for (int lane = 0; lane < wave_lanes; ++lane)
        any |= read_at<T>(targets.undefined[lane] + offset);
    if (targets.tracked == all_lanes && any == 0)
      continue;
    for (const int lane : LanesOf{targets.tracked})
      if (const T bits = read_at<T>(targets.undefined[lane] + offset); bits != 0)
        wave.frame->undefined.spoil(registers[index], lane, bits,
                                    origin_at(wave, instruction, targets.generic[lane] + offset));
  }
}

template <class T>
void stage(const Wave& wave, std::span<const Register> registers, std::byte* values) {
  for (std::size_t index = 0; index < registers.size(); ++index)
    for (int lane = 0; lane < wave_lanes; ++lane) {
      const auto value = static_cast<T>(wave.values<Stored<T>>(registers[index].slot)[lane]);
      std::memcpy(values + (lane * registers.size() + index) * sizeof(T), &value, sizeof value);
    }
}

template <uint32_t Bytes>
void scatter(Wave& wave, const Targets& targets, const std::byte* values) {
  if (wave.launch().kernel->traits.observes)
    for (const int lane : LanesOf{targets.lanes})
      if (std::memcmp(targets.data[lane], values + lane * Bytes, Bytes) != 0)
        wave.core().note_change(targets.generic[lane]);
  for (const int lane : LanesOf{targets.lanes})
    std::memcpy(targets.data[lane], values + lane * Bytes, Bytes);
  for (const int lane : LanesOf{targets.tracked})
    std::memset(targets.undefined[lane], 0, Bytes);
}

/// A result that reaches global memory is used. But a structure's padding is copied with it, and a kernel may copy a
/// buffer of which only a part is written: those bits stay undefined there. Borrowed memory cannot keep that, and
/// weft's own calls do not ask.
bool is_use(const Launch& launch, const Origin& origin, bool is_whole_access) {
  return origin.is_computed || origin.cause >= Origin::Cause::inactive_lane ||
         (origin.is_in_global_memory() ? launch.is_direct || (launch.memory->is_open_to_host && is_whole_access)
                                       : is_whole_access);
}

void store_undefined(Wave& wave, const Instruction& instruction, std::span<const Register> registers, uint32_t bytes,
                     const Targets& targets, int lane) {
  const UndefinedRegisters& undefined = wave.frame->undefined;
  const uint64_t all = ~uint64_t{0} >> (64 - 8 * bytes);
  const auto bits_in = [&](const Register& name) {
    return has_lane(undefined.lanes(name), lane) ? undefined.bits(name, lane) & all : 0;
  };
  const bool is_whole_access =
      std::ranges::all_of(registers, [&](const Register& name) { return bits_in(name) == all; });
  for (std::size_t index = 0; index < registers.size(); ++index) {
    const uint64_t bits = bits_in(registers[index]);
    if (bits == 0)
      continue;
    const Origin& origin = undefined.origin(registers[index]);
    const bool is_global = targets.generic[lane] < shared_window;
    if (is_global && is_use(wave.launch(), origin, is_whole_access)) {
      report_undefined(wave, instruction, lane, origin, "stores it");
    } else if (has_lane(targets.tracked, lane)) {
      std::memcpy(targets.undefined[lane] + index * bytes, &bits, bytes);
      if (!is_global)
        wave.block->origins[targets.generic[lane] + index * bytes] = origin;
    }
  }
}

} // namespace

void load_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers, uint32_t bytes,
                    bool is_signed, const Targets& targets, LaneMask lanes) {
  const auto load = bytes == 4   ? load_as<uint32_t>
                    : bytes == 8 ? load_as<uint64_t>
                    : bytes == 2 ? (is_signed ? load_as<int16_t> : load_as<uint16_t>)
                                 : (is_signed ? load_as<int8_t> : load_as<uint8_t>);
  load(wave, instruction, registers, targets, lanes);
}

void store_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers, uint32_t bytes,
                     const Addresses& addresses, LaneMask lanes) {
  std::array<std::byte, wave_lanes * widest_access> values;
  constexpr std::array stagers{stage<uint8_t>, stage<uint16_t>, stage<uint32_t>, stage<uint64_t>};
  stagers[std::countr_zero(bytes)](wave, registers, values.data());
  LaneMask spoilt = 0;
  for (const Register& name : registers)
    spoilt |= wave.frame->undefined.lanes(name) & lanes;

  const auto total = static_cast<uint32_t>(bytes * registers.size());
  Targets targets;
  locate(wave, {instruction, instruction.memory.space, total, Effect::store, values.data(), 0, spoilt != 0}, addresses,
         lanes, targets);
  constexpr std::array scatterers{scatter<1>, scatter<2>, scatter<4>, scatter<8>, scatter<16>, scatter<32>};
  scatterers[std::countr_zero(total)](wave, targets, values.data());
  for (const int lane : LanesOf{spoilt & targets.lanes})
    store_undefined(wave, instruction, registers, bytes, targets, lane);
}

} // namespace weft::machine
