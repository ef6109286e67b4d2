// Moves values between registers and located memory, with their undefined bits.
#pragma once
#include "machine/access.hpp"

namespace weft::machine {

/// Loads consecutive elements of `bytes` each. Those that are narrower than a word are extended as `is_signed` says.
void load_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers, std::uint32_t bytes,
                    bool is_signed, const Targets& targets, LaneMask lanes);

/// Locates the addresses, and stores consecutive elements there.
void store_registers(Wave& wave, const Instruction& instruction, std::span<const Register> registers, std::uint32_t bytes,
                     const Addresses& addresses, LaneMask lanes);

} // namespace weft::machine
