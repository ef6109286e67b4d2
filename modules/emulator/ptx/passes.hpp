// The passes over a decoded function, in the order in which they run.
#pragma once
#include "ptx/code.hpp"

namespace weft::machine {

/// Calls `visit` with each register that an instruction reads.
template <class AnyInstruction, class Visit>
void for_each_read(AnyInstruction& instruction, Visit visit) {
  if (instruction.is_guarded)
    visit(instruction.guard);
  for (auto& input : instruction.inputs)
    visit(input);
  if (instruction.narrow_address)
    visit(*instruction.narrow_address);
}

/// Returns, by instruction, whether a basic block starts there.
[[nodiscard]] std::vector<bool> block_starts(const Function& function);

/// Fuses a multiplication into the additions that use it, as the assembler does.
void fuse_multiply_adds(Function& function);

/// Fills in what `MemoryAccess` leaves to the analysis.
void classify_accesses(Function& function);

/// Makes a preset of each register that only ever holds a preset's value or a kernel's parameter.
void hoist_constants(Function& function);

/// Changes each branch's targets to their entries in the table.
void move_targets(Function& function, const std::vector<std::uint32_t>& new_places);

/// Gives each register a slot, which it shares with those that are never live with it.
void assign_slots(Function& function, const std::vector<bool>& is_temporary);

/// Finds each instruction's immediate post-dominator.
void find_joins(Function& function);

} // namespace weft::machine
