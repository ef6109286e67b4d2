// Puts a hook before each access to memory. The access then goes to the address that the hook returns.
#include "control_flow.hpp"
#include "device_code.hpp"

#include <llvm-c/Target.h>

#include <algorithm>

namespace weft::emulator {
namespace {

/// No GPU needs more.
constexpr std::uint64_t most_alignment = 16;

struct Operand {
  Value instruction;
  unsigned number;
  Value origin;
  Value bytes;
  SiteRecord site;
};

bool has_constant_offset(Value address) {
  for (; LLVMIsAGetElementPtrInst(address) != nullptr; address = LLVMGetOperand(address, 0))
    if (const Values operands = operands_of(address);
        !std::all_of(operands.begin() + 1, operands.end(), LLVMIsConstant))
      return false;
  return LLVMIsAAllocaInst(address) != nullptr || LLVMIsConstant(address) != 0;
}

Need need_of(Value instruction, Access access) {
  if (access != Access::read && access != Access::atomic_read)
    return access == Access::atomic_update ? Need::all : Need::none;
  // SROA cuts the copy of a structure into its fields and its padding, and leaves its mark in their names.
  const auto is_piece = [](Value value) { return name_of(value).find(".sroa.") != std::string_view::npos; };
  if (LLVMIsALoadInst(instruction) == nullptr)
    return is_piece(origin_of(LLVMGetOperand(instruction, 0))) ? Need::none : Need::some;
  if (!is_piece(instruction))
    return Need::all;
  const std::set<Value> dependents = dependents_of(instruction);
  const bool is_only_copied = std::ranges::all_of(
      dependents, [](Value user) { return LLVMIsAStoreInst(user) != nullptr || LLVMIsAPHINode(user) != nullptr; });
  return std::ranges::none_of(dependents, has_effect) || is_only_copied ? Need::none : Need::some;
}

class Hooker {
public:
  Hooker(DeviceCode& code, Value function) : code_{code}, function_{function} {}

  void run() {
    // The checker sees all that AddressSanitizer would, and must know the thread's own variables by their addresses.
    remove_attribute(function_, LLVMAttributeFunctionIndex, "sanitize_address");
    const ControlFlow flow{function_};
    for (Value instruction : instructions_of(function_)) {
      let_overflow(instruction);
      if (!flow.is_doomed(instruction))
        collect(instruction);
    }
    for (const Operand& operand : operands_)
      hook(operand);
  }

private:
  /// Or the optimiser could compute an index in 64 bits, and hide that it wraps.
  static void let_overflow(Value instruction) {
    if (LLVMIsAGetElementPtrInst(instruction) != nullptr)
      return LLVMGEPSetNoWrapFlags(instruction, 0);
    const LLVMOpcode opcode = LLVMGetInstructionOpcode(instruction);
    if (opcode == LLVMAdd || opcode == LLVMSub || opcode == LLVMMul || opcode == LLVMShl)
      LLVMSetNSW(instruction, 0);
  }

  [[nodiscard]] Value bytes_of(Value value) const { return integer(64, size_of(code_.module, LLVMTypeOf(value))); }

  void add(Value instruction, unsigned number, Value bytes, Access access, std::uint64_t alignment) {
    operands_.push_back({instruction,
                         number,
                         origin_of(LLVMGetOperand(instruction, number)),
                         bytes,
                         {.access = access,
                          .alignment = std::clamp<std::uint64_t>(alignment, 1, most_alignment),
                          .is_block_scoped = is_marked(instruction, block_scope_mark),
                          .is_observed = is_marked(instruction, observed_mark),
                          .is_tested = is_marked(instruction, tested_mark) || is_marked(instruction, flag_mark),
                          .needs_written = need_of(instruction, access)}});
  }

  void collect(Value instruction) {
    const auto is_atomic = [&] { return LLVMGetOrdering(instruction) != LLVMAtomicOrderingNotAtomic; };
    if (LLVMIsALoadInst(instruction) != nullptr) {
      add(instruction, 0, bytes_of(instruction),
          is_atomic() || is_marked(instruction, flag_mark) ? Access::atomic_read : Access::read,
          LLVMGetAlignment(instruction));
    } else if (LLVMIsAStoreInst(instruction) != nullptr) {
      add(instruction, 1, bytes_of(LLVMGetOperand(instruction, 0)),
          is_atomic()                         ? Access::atomic_write
          : LLVMGetVolatile(instruction) != 0 ? Access::volatile_write
                                              : Access::write,
          LLVMGetAlignment(instruction));
    } else if (LLVMIsAAtomicRMWInst(instruction) != nullptr || LLVMIsAAtomicCmpXchgInst(instruction) != nullptr) {
      const bool is_exchange = LLVMIsAAtomicRMWInst(instruction) != nullptr && !is_marked(instruction, observed_mark) &&
                               LLVMGetAtomicRMWBinOp(instruction) == LLVMAtomicRMWBinOpXchg;
      add(instruction, 0, bytes_of(LLVMGetOperand(instruction, 1)),
          is_exchange ? Access::atomic_write : Access::atomic_update, LLVMGetAlignment(instruction));
    } else if (callee_of(instruction) != nullptr) {
      collect_call(instruction);
    }
  }

  void collect_call(Value call) {
    const auto alignment_of = [&](unsigned number) {
      LLVMAttributeRef attribute = attribute_of(call, number + 1, "align");
      return attribute != nullptr ? LLVMGetEnumAttributeValue(attribute) : 1;
    };
    if (LLVMIsAMemIntrinsic(call) != nullptr) {
      if (LLVMIsAMemSetInst(call) == nullptr)
        add(call, 1, LLVMGetOperand(call, 2), Access::read, alignment_of(1));
      add(call, 0, LLVMGetOperand(call, 2), Access::write, alignment_of(0));
    } else if (calls(call, "weft_emulator_require_aligned")) {
      build_before(call);
      replace(call, code_.build_hook("require_aligned", {LLVMGetOperand(call, 0), code_.add_site(call)}));
    } else if (!calls(call, "nan") && is_maths_function(callee_of(call))) {
      const bool gives_integer = calls(call, "frexp") || calls(call, "remquo") || calls(call, "lgamma");
      for (unsigned number = 1; number < LLVMGetNumArgOperands(call); ++number)
        if (LLVMTypeOf(LLVMGetOperand(call, number)) == pointer_type())
          add(call, number, gives_integer ? integer(64, sizeof(int)) : bytes_of(LLVMGetOperand(call, 0)), Access::write,
              1);
    }
  }

  /// Returns the size of an array of the thread's own or of a constant, which nothing can race with.
  [[nodiscard]] std::optional<std::uint64_t> private_size(Value origin) const {
    const bool is_local = LLVMIsAAllocaInst(origin) != nullptr && constant_of(LLVMGetOperand(origin, 0)) == 1;
    if (!is_local && (LLVMIsAGlobalVariable(origin) == nullptr || LLVMIsGlobalConstant(origin) == 0 ||
                      LLVMIsDeclaration(origin) != 0))
      return std::nullopt;
    return LLVMABISizeOfType(LLVMGetModuleDataLayout(code_.module),
                             is_local ? LLVMGetAllocatedType(origin) : LLVMGlobalGetValueType(origin));
  }

  void hook(Operand operand) {
    Value address = LLVMGetOperand(operand.instruction, operand.number);
    const bool is_shared = calls(operand.origin, "weft_emulator_hook_shared");
    if (!is_shared && (calls(operand.origin, hook_prefix) || calls(operand.origin, "llvm.threadlocal.address")))
      return;
    const auto site = [&] { return code_.add_site(operand.instruction, operand.site); };
    build_before(operand.instruction);
    Value checked = nullptr;
    if (const std::optional<std::uint64_t> size = private_size(operand.origin)) {
      if (has_constant_offset(address) && constant_of(operand.bytes))
        return;
      const std::string_view name = name_of(operand.origin);
      operand.site.array =
          LLVMIsAAllocaInst(operand.origin) != nullptr ? name.substr(0, name.find('.')) : "a constant array";
      checked = code_.build_hook("index", {address, operand.origin, integer(64, *size), operand.bytes, site()});
    } else if (const std::uint64_t bytes = constant_of(operand.bytes).value_or(0);
               is_shared && operand.site.access <= Access::write && (bytes == 1 || bytes == 2 || bytes == 4) &&
               operand.site.alignment <= bytes) {
      checked = code_.build_hook(operand.site.access == Access::read ? "read_shared" : "write_shared",
                                 {address, LLVMGetOperand(operand.origin, 2), integer(32, bytes / 2), site()});
    } else {
      checked = code_.build_hook("access", {address, operand.origin, operand.bytes, site()});
    }
    LLVMSetOperand(operand.instruction, operand.number, checked);
  }

  DeviceCode& code_;
  Value function_;
  std::vector<Operand> operands_;
};

} // namespace

void hook_accesses(DeviceCode& code) {
  for (Value function : functions_of(code.module))
    if (name_of(function).ends_with(".resume"))
      remove_attribute(function, LLVMAttributeFunctionIndex, "sanitize_address");
  for (Value function : code.functions())
    Hooker{code, function}.run();
}

} // namespace weft::emulator
