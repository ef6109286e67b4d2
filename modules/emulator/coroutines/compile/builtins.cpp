// Replaces what the kernel language only declares, and refuses what cannot be emulated.
#include "control_flow.hpp"
#include "device_code.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace weft::emulator {
namespace {

constexpr std::string_view builtin_prefix = "weft_emulator_";

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_any(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Whether a function that is defined elsewhere is known to touch none of the kernel's memory.
bool is_harmless(Value function) {
  const std::string_view name = name_of(function);
  return starts_with_any(name, {"llvm.", builtin_prefix, "__ubsan_", "_ZTH"}) || is_maths_function(function) ||
         is_any(name, {"printf", "puts", "putchar", "__printf_chk", "clock", "__mulsc3", "__muldc3", "__divsc3",
                       "__divdc3"}) ||
         name.find("inside_emulated_kernel") != std::string_view::npos;
}

class Replacer {
public:
  Replacer(DeviceCode& code, Value function) : code_{code}, function_{function}, flow_{function} {}

  /// Returns the slots of the shared variables that the function uses.
  std::set<std::uint32_t> run() {
    for (Value instruction : instructions_of(function_)) {
      build_before(instruction);
      if (callee_of(instruction) != nullptr)
        visit_call(instruction);
      else
        visit_arithmetic(instruction);
    }
    return slots_;
  }

private:
  void visit_call(Value call) {
    Value callee = callee_of(call);
    const std::string_view name = name_of(callee);
    if (name.starts_with("llvm.threadlocal.address"))
      return replace_variable(call, LLVMGetOperand(call, 0));
    if (name == "weft_emulator_return")
      return replace(call, code_.build_hook("return"));
    if (name == "weft_emulator_in_block_scope")
      return narrow_scope(call);
    if (name == "__assert_fail")
      return redirect(call, "weft_emulator_fail_assertion");
    if (is_any(name, {"llvm.trap", "abort", "weft_emulator_trap"}) && LLVMIsACallInst(call) != nullptr)
      return replace(call, build_call(code_.module, "weft_emulator_trap_at", void_type(),
                                      {string_pointer(code_.module, code_.location_of(call).line)}));
    if (flow_.is_doomed(call))
      return; // what builds an exception is the host's business
    if (is_any(name, {"malloc", "_Znwm", "_Znam"}))
      return redirect(call, "weft_emulator_malloc");
    if (is_any(name, {"free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"}))
      return redirect(call, "weft_emulator_free");
    check_callee(call, callee);
  }

  void check_callee(Value call, Value callee) {
    std::size_t length = 0;
    if (LLVMIsAInlineAsm(callee) != nullptr) {
      if (LLVMGetInlineAsmAsmString(callee, &length); length > 0)
        code_.refuse(call, "weft cannot emulate inline assembly");
    } else if (LLVMIsAFunction(callee) == nullptr) {
      code_.refuse(call, "weft cannot emulate a virtual call, or one through a pointer that is not known here");
    } else if (LLVMIsDeclaration(callee) != 0 && !is_harmless(callee)) {
      const std::string symbol{name_of(callee)};
      const std::unique_ptr<char, void (*)(void*)> readable{
          symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr,
          std::free};
      code_.refuse(call, "weft cannot emulate a kernel's call of '" + (readable ? readable.get() : symbol) +
                             "', which is neither built in nor defined inline or in this source");
    }
  }

  void redirect(Value call, const char* name) const {
    Value callee = LLVMGetNamedFunction(code_.module, name);
    LLVMSetOperand(call, LLVMGetNumOperands(call) - 1,
                   callee != nullptr ? callee : LLVMAddFunction(code_.module, name, LLVMGetCalledFunctionType(call)));
    for (const char* const attribute : {"builtin", "allocsize"})
      remove_attribute(call, LLVMAttributeFunctionIndex, attribute);
  }

  void replace_variable(Value call, Value variable) {
    if (const std::string_view name = name_of(variable); name.starts_with(builtin_prefix))
      return replace(call, code_.build_hook(name.substr(builtin_prefix.size())));
    if (!is_in_section(variable, "weft.shared"))
      return;
    // All that are only declared are the dynamic shared memory.
    auto slot = code_.shared.begin();
    if (LLVMIsDeclaration(variable) == 0)
      slot = std::ranges::find(code_.shared, name_of(variable), &VariableRecord::symbol);
    const auto number = static_cast<std::uint32_t>(slot - code_.shared.begin());
    if (slot == code_.shared.end())
      code_.shared.push_back({std::string{name_of(variable)}, LLVMGlobalGetValueType(variable), 1});
    code_.shared[number].alignment =
        std::max<std::uint64_t>(code_.shared[number].alignment, LLVMGetAlignment(variable));
    slots_.insert(number);
    replace(call, code_.build_hook("shared", {integer(32, number)}));
  }

  static void narrow_scope(Value call) {
    for (Value user : dependents_of(call))
      if (LLVMIsAAtomicRMWInst(user) != nullptr || LLVMIsAAtomicCmpXchgInst(user) != nullptr ||
          LLVMIsALoadInst(user) != nullptr || LLVMIsAStoreInst(user) != nullptr)
        if (origin_of(LLVMGetOperand(user, LLVMIsAStoreInst(user) != nullptr ? 1 : 0)) == call)
          mark(user, block_scope_mark);
    replace(call, LLVMGetOperand(call, 0));
  }

  /// A GPU saturates a float that an integer cannot hold, and does not fault on a division by zero.
  void visit_arithmetic(Value instruction) const {
    Type type = LLVMTypeOf(instruction);
    if (LLVMGetTypeKind(type) != LLVMIntegerTypeKind)
      return;
    const bool is_signed_conversion = LLVMIsAFPToSIInst(instruction) != nullptr;
    if ((is_signed_conversion || LLVMIsAFPToUIInst(instruction) != nullptr) && LLVMGetIntTypeWidth(type) >= 32) {
      Value real = LLVMGetOperand(instruction, 0);
      const char* const name = is_signed_conversion ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
      return replace(instruction, build_call(intrinsic_in(code_.module, name, {type, LLVMTypeOf(real)}), {real}));
    }
    const LLVMOpcode opcode = LLVMGetInstructionOpcode(instruction);
    if ((opcode == LLVMShl || opcode == LLVMLShr || opcode == LLVMAShr) &&
        LLVMIsConstant(LLVMGetOperand(instruction, 1)) == 0)
      return define_long_shift(instruction, opcode == LLVMAShr);
    if (opcode != LLVMSDiv && opcode != LLVMUDiv && opcode != LLVMSRem && opcode != LLVMURem)
      return;
    Value divisor = LLVMGetOperand(instruction, 1);
    LLVMSetOperand(
        instruction, 1,
        LLVMBuildSelect(builder(), LLVMBuildIsNull(builder(), divisor, ""), LLVMConstInt(type, 1, 0), divisor, ""));
  }

  /// By the whole width or more, NVIDIA shifts every bit out, and AMD takes the low bits of the distance.
  void define_long_shift(Value shift, bool keeps_sign) const {
    Type type = LLVMTypeOf(shift);
    Value distance = LLVMGetOperand(shift, 1);
    Value longest = LLVMConstInt(type, LLVMGetIntTypeWidth(type) - 1, 0);
    if (is_hip_)
      return LLVMSetOperand(shift, 1, LLVMBuildAnd(builder(), distance, longest, ""));
    Value is_long = LLVMBuildICmp(builder(), LLVMIntUGT, distance, longest, "");
    LLVMSetOperand(shift, 1, LLVMBuildSelect(builder(), is_long, longest, distance, ""));
    if (!keeps_sign)
      LLVMSetOperand(shift, 0, LLVMBuildSelect(builder(), is_long, LLVMConstNull(type), LLVMGetOperand(shift, 0), ""));
  }

  DeviceCode& code_;
  bool is_hip_ = code_.facts.includes("include/hip/hip_runtime.h");
  Value function_;
  ControlFlow flow_;
  std::set<std::uint32_t> slots_;
};

} // namespace

bool is_maths_function(Value function) {
  static void* const library = dlopen(LIBM_SO, RTLD_LAZY);
  Dl_info found{};
  void* const symbol = dlsym(library, std::string{name_of(function)}.c_str());
  // The search also covers the libraries that it depends on, where a few of its functions have moved.
  return (symbol != nullptr && dladdr(symbol, &found) != 0 && std::string_view{found.dli_fname}.ends_with(LIBM_SO)) ||
         starts_with_any(name_of(function), {"ldexp", "frexp", "modf", "scalbn"});
}

void replace_builtins(DeviceCode& code) {
  code.shared = {{"the dynamic shared memory", nullptr, 16}};
  std::map<std::string, std::set<std::uint32_t>> slots_of_threads;
  std::set<std::uint32_t> slots_of_others;
  for (Value function : code.functions())
    (is_thread(function) ? slots_of_threads[std::string{name_of(function)}] : slots_of_others)
        .merge(Replacer{code, function}.run());
  for (KernelRecord& kernel : code.kernels) {
    kernel.shared_slots = slots_of_threads[kernel.name + thread_suffix];
    kernel.shared_slots.insert(slots_of_others.begin(), slots_of_others.end());
  }
}

} // namespace weft::emulator
