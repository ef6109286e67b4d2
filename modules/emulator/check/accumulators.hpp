// Finds registers of a `wgmma` that are used before its wait, or that reach it with no `wgmma.fence`.
//
// A register of PTX is only a name, and the compiler moves values between names at will. So the state follows the value
// through whatever only moves bits, and overwriting a name is harmless. The compiler also moves arithmetic past a
// fence, so one fence after each wait is enough.
#pragma once
#include "check/findings.hpp"

#include <span>

namespace weft::machine {

struct Accumulator {
  Site site = 0;                  ///< What made its value.
  std::uint32_t group_end = 0;    ///< It is in flight until so many groups are complete.
  std::uint32_t waits_before = 0; ///< If a thread has computed it: how many waits its wave had passed.
};

/// Puts a check before each instruction that touches such a register, or a copy of one.
void watch_accumulators(Function& function);

/// For a `wgmma`, with those of its factors' registers.
void start_accumulating(Wave& wave, const Instruction& product, std::span<const Register> factors, bool adds);

} // namespace weft::machine
