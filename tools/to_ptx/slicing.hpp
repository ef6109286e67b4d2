#pragma once
#include "llvm.hpp"

namespace weft::to_ptx {

/// Most kernels compute their subscripts and branches from their arguments alone. Their twins then need no memory, so
/// this removes all their effects but the checks.
void keep_only_checks_if_possible(Value kernel);

} // namespace weft::to_ptx
