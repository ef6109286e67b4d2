// What an atomic operation makes of a value in memory.
#pragma once
#include "machine/access.hpp"
#include "ptx/decoder.hpp"

namespace weft::machine {

/// Updates one located element of up to 8 bytes, at an offset from the lane's target, and returns its old bits.
std::uint64_t update_atomically(Wave& wave, const Instruction& instruction, Type type, const Targets& targets, int lane,
                                std::uint32_t offset, std::uint64_t operand, std::uint64_t replacement = 0);

/// Takes the operation and the type, and refuses a pair that PTX does not have.
Type take_atomic_operation(Decoder& decoder, MemoryAccess& access);

} // namespace weft::machine
