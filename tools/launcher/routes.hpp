// The ways in which a source is compiled. Each returns the compiler's status, and throws what the user must mend first.
#pragma once
#include "command.hpp"

#include <optional>

namespace weft::launcher {

int compile_for_gpu(const Settings& settings, const Command& command);

/// Returns nothing for a source that is plain C++.
std::optional<int> compile_for_machine(const Settings& settings, const Command& command);

/// Writes only PTX, for the twins of kernels that nvcc builds. host/twins.hpp of the machine says what they are for.
int compile_twins(const Settings& settings, const Command& command);

/// Sources without kernels, and clangd, import the plain BMI. This starts its build, of which the object is not needed.
[[nodiscard]] int start_plain_interface(const Settings& settings, const Command& command);

} // namespace weft::launcher
