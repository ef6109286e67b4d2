// Moves values between registers and located memory, with their undefined bits.
#pragma once
#include "isa/lanewise.hpp"
#include "machine/access.hpp"

namespace weft::machine {

template <class T>
[[nodiscard]] T read_at(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Sets some lanes of a register to what lies at `address_of(lane)`, which is readable for all lanes.
template <class T, class AddressOf>
[[gnu::always_inline]] inline void gather(const Wave& wave, Slot slot, LaneMask lanes, AddressOf address_of) {
  if (lanes != all_lanes)
    return write_lanes<T>(wave, slot, lanes, [&](int lane) { return read_at<T>(address_of(lane)); });
  auto* const out = wave.values<Stored<T>>(slot);
#pragma clang loop vectorize(disable) unroll_count(8) // plain loads and stores are faster than a processor's own gather
  for (int lane = 0; lane < wave_lanes; ++lane)
    out[lane] =
        read_at<T>(address_of(lane)); // NOLINT(bugprone-signed-char-misuse): the type says whether to extend the sign
}

/// Loads consecutive elements of `bytes` each. Those that are narrower than a word are extended as `is_signed` says.
void load_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers,
                    std::uint32_t bytes, bool is_signed, const Targets& targets, LaneMask lanes);

/// Locates the addresses, and stores consecutive elements there.
void store_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers,
                     std::uint32_t bytes, const Addresses& addresses, LaneMask lanes);

} // namespace weft::machine
