// Follows undefined bits through registers and memory, as MemorySanitizer does, and reports them where they are used:
// as a condition, an address or an argument of the device library, or in a result that reaches global memory.
#pragma once
#include "check/findings.hpp"
#include "machine/memory.hpp"

namespace weft::machine {

struct Origin {
  enum class Cause : std::uint8_t { unwritten_memory, unwritten_register, inactive_lane, division_by_zero, race };

  Cause cause = Cause::unwritten_memory;
  bool is_computed = false; ///< It has been through more than copies.
  Site site = 0;
  std::uint64_t address = 0; ///< The generic one of unwritten memory, or the number of a deferred race.

  [[nodiscard]] bool is_in_global_memory() const { return cause == Cause::unwritten_memory && address < shared_window; }
};

/// The undefined bits of a frame's registers. As long as there are none, instructions run without a look at it.
class UndefinedRegisters {
public:
  [[nodiscard]] bool any() const { return spoilt_slots_ != 0; }
  [[nodiscard]] LaneMask lanes(const Register& name) const { return any() ? slots_[name.slot / slot_bytes].lanes : 0; }
  /// These two are for a register that has such lanes.
  [[nodiscard]] const Origin& origin(const Register& name) const { return slots_[name.slot / slot_bytes].origin; }
  [[nodiscard]] std::uint64_t bits(const Register& name, int lane) const;

  void reset(std::uint32_t register_bytes);
  void define(const Register& name, LaneMask lanes);
  void spoil(const Register& name, int lane, std::uint64_t bits, const Origin& origin);
  void spoil_wholly(const Register& name, LaneMask lanes, const Origin& origin);

  /// An undefined condition has chosen the lanes' way up to `end`, so what is written on any way there is undefined
  /// then.
  void spoil_later(const Instruction& end, std::vector<Register> names, LaneMask lanes, const Origin& origin);
  void spoil_what_is_due(const Instruction& present, LaneMask lanes);

private:
  struct Due {
    const Instruction* end;
    std::vector<Register> names;
    LaneMask lanes;
    Origin origin;
  };
  struct State {
    LaneMask lanes = 0;
    LaneMask partly = 0; ///< Those of them that have their bits below. The others have none defined.
    Origin origin;
    std::unique_ptr<PerLane<std::uint64_t>> bits;
  };

  State& to_spoil(const Register& name, const Origin& origin);

  std::vector<State> slots_;
  std::vector<Due> due_; ///< Each counts as a spoilt slot.
  std::uint32_t slot_count_ = 0, spoilt_slots_ = 0;
};

/// Runs an instruction of a frame that has undefined bits.
void execute_with_undefined(Wave& wave, const Instruction& instruction, LaneMask lanes);

/// `use` completes "thread 3 ...", as "branches on it" does.
void report_undefined(Wave& wave, const Instruction& instruction, int lane, const Origin& origin, std::string_view use);
void judge_guard(Wave& wave, const Instruction& instruction, LaneMask lanes);
void report_if_undefined(Wave& wave, const Instruction& instruction, const Register& name, LaneMask lanes,
                         std::string_view use);

} // namespace weft::machine
