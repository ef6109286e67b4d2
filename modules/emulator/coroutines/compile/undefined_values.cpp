// Right code often shuffles from a lane that takes no part, and ignores the result. So each value that is computed from
// a shuffle gets a shadow, which holds that shuffle's site if it did so. Only a store of such a value is reported.
#include "device_code.hpp"

#include <algorithm>

namespace weft::emulator {
namespace {

// The operands of the hook that begins a wait.
constexpr unsigned undefined_operand = 3;
constexpr unsigned operation_operand = 4;
constexpr unsigned value_operand = 7;

bool is_shuffle(Value instruction) {
  return calls(instruction, "weft_emulator_hook_wait") &&
         constant_of(LLVMGetOperand(instruction, operation_operand)) == static_cast<std::uint64_t>(Operation::shuffle);
}

Value result_of(Value wait) {
  while (!calls(wait, "weft_emulator_hook_result"))
    wait = LLVMGetNextInstruction(wait);
  return wait;
}

/// Returns the array of the thread's own that a load or a store touches, or null.
Value array_of(Value access) {
  const bool is_store = LLVMIsAStoreInst(access) != nullptr;
  if (!is_store && LLVMIsALoadInst(access) == nullptr)
    return nullptr;
  return LLVMIsAAllocaInst(origin_of(LLVMGetOperand(access, is_store ? 1 : 0)));
}

/// Returns the operand that the instruction writes to memory, or null.
Value stored_by(Value instruction) {
  return LLVMIsAStoreInst(instruction) != nullptr           ? LLVMGetOperand(instruction, 0)
         : LLVMIsAAtomicRMWInst(instruction) != nullptr     ? LLVMGetOperand(instruction, 1)
         : LLVMIsAAtomicCmpXchgInst(instruction) != nullptr ? LLVMGetOperand(instruction, 2)
                                                            : nullptr;
}

class Tracker {
public:
  Tracker(DeviceCode& code, Value function)
      : code_{code}, function_{function}, instructions_{instructions_of(function)} {
    for (Block block : blocks_of(function))
      for (Block next : successors_of(block))
        predecessors_[next].push_back(block);
  }

  void run() {
    for (Value instruction : instructions_)
      if (is_shuffle(instruction))
        shadows_[result_of(instruction)] = nullptr;
    while (!shadows_.empty() && spread()) {
    }
    for (Value instruction : instructions_)
      if (shadows_.contains(instruction))
        shadows_[instruction] = add_local(function_, integer_type(32));
    for (Value instruction : instructions_)
      visit(instruction);
  }

private:
  /// The values that an instruction's own depends on.
  [[nodiscard]] Values sources_of(Value instruction) const {
    if (LLVMIsALoadInst(instruction) != nullptr)
      return {array_of(instruction) != nullptr ? array_of(instruction) : LLVMGetOperand(instruction, 0)};
    if (LLVMIsAPHINode(instruction) == nullptr)
      return stored_by(instruction) != nullptr || LLVMIsATerminatorInst(instruction) != nullptr ||
                     LLVMTypeOf(instruction) == void_type()
                 ? Values{}
                 : operands_of(instruction);
    Values sources = operands_of(instruction);
    for (unsigned edge = 0; edge < LLVMCountIncoming(instruction); ++edge)
      sources.push_back(choice_before(LLVMGetIncomingBlock(instruction, edge)));
    return sources;
  }

  /// Returns the condition of the `?:` or the short `if` that leads through the block, or null.
  [[nodiscard]] Value choice_before(Block block) const {
    if (Value condition = condition_of(LLVMGetBasicBlockTerminator(block)))
      return condition;
    const auto found = predecessors_.find(block);
    return found != predecessors_.end() && found->second.size() == 1
               ? condition_of(LLVMGetBasicBlockTerminator(found->second.front()))
               : nullptr;
  }

  /// Returns whether more values need a shadow. An array has one, which is that of its last store.
  bool spread() {
    const std::size_t before = shadows_.size();
    const auto has_shadow = [&](Value value) { return shadows_.contains(value); };
    for (Value instruction : instructions_)
      if (Value array = array_of(instruction); array != nullptr && has_shadow(stored_by(instruction)))
        shadows_[array] = nullptr;
      else if (std::ranges::any_of(sources_of(instruction), has_shadow))
        shadows_[instruction] = nullptr;
    return shadows_.size() > before;
  }

  Value build_shadow(const Values& sources) {
    Value worst = integer(32, 0);
    for (Value source : sources)
      if (const auto shadow = shadows_.find(source); shadow != shadows_.end())
        worst = build_call(intrinsic_in(code_.module, "llvm.umax", {integer_type(32)}),
                           {worst, LLVMBuildLoad2(builder(), integer_type(32), shadow->second, "")});
    return worst;
  }

  void visit(Value instruction) {
    Value stored = stored_by(instruction);
    if (Value address =
            stored != nullptr ? LLVMGetOperand(instruction, LLVMIsAStoreInst(instruction) != nullptr ? 1 : 0) : nullptr;
        shadows_.contains(address) && array_of(instruction) == nullptr) {
      build_before(instruction);
      code_.build_hook("use", {build_shadow({address}), code_.add_site(instruction)});
    }
    if (is_shuffle(instruction)) {
      build_before(instruction);
      LLVMSetOperand(instruction, undefined_operand, build_shadow({LLVMGetOperand(instruction, value_operand)}));
    } else if (Value array = array_of(instruction); stored != nullptr && shadows_.contains(array)) {
      build_before(instruction);
      LLVMBuildStore(builder(), build_shadow({stored}), shadows_[array]);
    } else if (shadows_.contains(stored)) {
      build_before(instruction);
      code_.build_hook("use", {build_shadow({stored}), code_.add_site(instruction)});
    } else if (shadows_.contains(instruction) && LLVMIsAAllocaInst(instruction) == nullptr) {
      Value shadow = build_own_shadow(instruction);
      LLVMBuildStore(builder(), shadow, shadows_[instruction]);
    }
  }

  /// Leaves the builder where the shadow is known.
  Value build_own_shadow(Value instruction) {
    if (LLVMIsAPHINode(instruction) != nullptr) {
      Value incoming = add_local(function_, integer_type(32));
      for (unsigned edge = 0; edge < LLVMCountIncoming(instruction); ++edge) {
        Block from = LLVMGetIncomingBlock(instruction, edge);
        build_before(LLVMGetBasicBlockTerminator(from));
        LLVMBuildStore(builder(), build_shadow({LLVMGetIncomingValue(instruction, edge), choice_before(from)}),
                       incoming);
      }
      build_after(instruction);
      return LLVMBuildLoad2(builder(), integer_type(32), incoming, "");
    }
    build_before(instruction);
    if (calls(instruction, "weft_emulator_hook_result"))
      return code_.build_hook("undefined_by");
    if (LLVMIsASelectInst(instruction) == nullptr || LLVMTypeOf(LLVMGetOperand(instruction, 0)) != integer_type(1))
      return build_shadow(sources_of(instruction));
    const Values operands = operands_of(instruction);
    return LLVMBuildSelect(builder(), operands[0], build_shadow({operands[0], operands[1]}),
                           build_shadow({operands[0], operands[2]}), "");
  }

  DeviceCode& code_;
  Value function_;
  Values instructions_;
  std::map<Block, std::vector<Block>> predecessors_;
  std::map<Value, Value> shadows_;
};

} // namespace

void track_undefined_values(DeviceCode& code) {
  for (Value function : code.functions())
    Tracker{code, function}.run();
}

} // namespace weft::emulator
