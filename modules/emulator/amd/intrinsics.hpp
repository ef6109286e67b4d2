// The functions that stand in for AMD's intrinsics.
#pragma once
#include "amd/ir_text.hpp"

namespace weft::machine {

struct AmdTarget {
  int lanes;
  /// Any other access has ended with its instruction, so a module without these needs no waits.
  bool has_loads_to_lds;
};

/// Returns whether LLVM's NVPTX back end has the intrinsic of this name, which lacks its `llvm.`.
[[nodiscard]] bool is_portable_intrinsic(std::string_view name);

/// Returns the IR that defines `@amd.NAME`.
[[nodiscard]] std::string stand_in_for(const std::string& name, const std::string& result_type,
                                       const std::vector<std::string>& parameter_types, const AmdTarget& target);

/// A wave's accesses to memory end in order. `await` waits until so many are left, and `await_counters` takes that
/// number from the operand of an `s_waitcnt`.
void count(ir::Body& body, const AmdTarget& target);
void await(ir::Body& body, const std::string& left, const AmdTarget& target);
void await_counters(ir::Body& body, const std::string& counters, const AmdTarget& target);

} // namespace weft::machine
