// AMD's inline assembly: waits, barriers, and the accesses to memory that rocPRIM and Composable Kernel spell out.
#pragma once
#include "amd/intrinsics.hpp"

namespace weft::machine {

/// `call` is a line of IR that calls assembly. This makes it call a function of this name, and returns that function.
/// If the assembly has anything unknown, a launch that reaches it fails by that name.
[[nodiscard]] std::string stand_in_for_assembly(std::string& call, const std::string& name, const AmdTarget& target);

} // namespace weft::machine
