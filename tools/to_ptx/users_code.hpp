// Keeps the user's own functions as they are written, since a bug that the optimiser removes is not seen.
#pragma once
#include "llvm.hpp"

#include <filesystem>
#include <set>

namespace weft::to_ptx {

/// Returns the functions that are written in these files.
[[nodiscard]] std::vector<Value> functions_from(LLVMModuleRef module, const std::set<std::filesystem::path>& files);

/// Adds what PTX would not show: the bounds of each subscript, the alignment of each vector, and that a variable starts
/// with no value.
void add_checks(Value function);

/// Adds only the first of those, and returns how many.
std::size_t add_subscript_checks(Value function);

/// The optimiser leaves a spared function alone, and inlines nothing into it.
void spare(Value function);
/// Lets calls be inlined again, in the whole module.
void stop_sparing(LLVMModuleRef module);

} // namespace weft::to_ptx
