// Finds the conditions that only choose between ways to compute a value. An undefined one spoils that value, and is
// no finding by itself: the maths library branches on its argument, and lanes past the end of a tile drop its result.
#pragma once
#include "ptx/code.hpp"

namespace weft::machine {

struct Computation {
  const Instruction* end;        ///< Where all its ways meet again.
  std::vector<Register> results; ///< What any of them writes, and still has its slot there.
};

/// Returns none if a way from the guarded instruction does more than compute, or leads back to it.
[[nodiscard]] std::optional<Computation> computation_from(const Function& function, const Instruction& guarded);

} // namespace weft::machine
