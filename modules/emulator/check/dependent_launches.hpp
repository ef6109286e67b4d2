// Programmatic dependent launch. The machine runs such a kernel after the one before it. What it touches before its
// `griddepcontrol.wait` is then compared with that one as if they were in two streams.
#pragma once
#include "check/races.hpp"

namespace weft::machine {

/// The handlers of `griddepcontrol`.
void wait_for_earlier_kernel(Wave& wave, const Instruction& instruction, LaneMask lanes);
void free_next_kernel(Wave& wave, const Instruction& instruction, LaneMask lanes);

/// Returns what the lane knows of that wait, for a copy of its own to pass on.
[[nodiscard]] Clock wait_known_to(const Wave& wave, int lane);

void note_early_touches(Wave& wave, const Access& access);

} // namespace weft::machine
