// The functions that stand in for AMD's intrinsics.
#pragma once
#include "amd/ir_text.hpp"

namespace weft::machine {

/// Returns whether LLVM's NVPTX back end has the intrinsic of this name, which lacks its `llvm.`.
[[nodiscard]] bool is_portable_intrinsic(std::string_view name);

/// Returns the IR that defines `@amd.NAME`.
[[nodiscard]] std::string stand_in_for(const std::string& name, const std::string& result_type,
                                       const std::vector<std::string>& parameter_types);

} // namespace weft::machine
