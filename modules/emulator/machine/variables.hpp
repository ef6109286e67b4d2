// The memory of a module's global and constant variables.
#pragma once
#include "machine/launch.hpp"

namespace weft::machine {

/// Gives them memory on a device, and their initial values. Those in `addresses` have theirs. Throws `CodeError`.
[[nodiscard]] VariableAddresses place_variables(const ModuleText& text, GlobalMemory& memory, int device,
                                                VariableAddresses addresses = {});

} // namespace weft::machine
