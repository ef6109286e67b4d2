#include "slicing.hpp"

#include <set>

namespace weft::to_ptx {
namespace {

bool is_check(Value instruction) {
  Value assembly =
      LLVMIsACallInst(instruction) != nullptr ? LLVMIsAInlineAsm(LLVMGetCalledValue(instruction)) : nullptr;
  std::size_t length = 0;
  const char* const text = assembly != nullptr ? LLVMGetInlineAsmAsmString(assembly, &length) : "";
  return std::string_view{text, length}.find("weft.subscript") != std::string_view::npos;
}

bool calls_function(Value instruction) {
  return LLVMIsACallInst(instruction) != nullptr && LLVMIsAInlineAsm(LLVMGetCalledValue(instruction)) == nullptr &&
         LLVMGetIntrinsicID(LLVMGetCalledValue(instruction)) == 0;
}

bool may_read_what_is_written(Value instruction) {
  constexpr unsigned constant_space = 4;
  constexpr unsigned parameter_space = 101;
  if (LLVMIsALoadInst(instruction) != nullptr) {
    const unsigned space = LLVMGetPointerAddressSpace(LLVMTypeOf(LLVMGetOperand(instruction, 0)));
    return space != constant_space && space != parameter_space;
  }
  if (LLVMIsACallInst(instruction) == nullptr)
    return LLVMIsAAtomicRMWInst(instruction) != nullptr || LLVMIsAAtomicCmpXchgInst(instruction) != nullptr;
  const std::string_view callee = name_of(LLVMGetCalledValue(instruction));
  return !is_check(instruction) && (!callee.starts_with("llvm.") || (callee.starts_with("llvm.nvvm.") &&
                                                                     !callee.starts_with("llvm.nvvm.read.ptx.sreg.")));
}

} // namespace

void keep_only_checks_if_possible(Value kernel) {
  const std::vector<Value> all = instructions_of(kernel);
  std::vector<Value> open;
  for (Value instruction : all)
    if (is_check(instruction) || calls_function(instruction) || LLVMIsATerminatorInst(instruction) != nullptr)
      open.push_back(instruction);
  std::set<Value> needed;
  while (!open.empty()) {
    Value instruction = open.back();
    open.pop_back();
    if (may_read_what_is_written(instruction))
      return;
    if (needed.insert(instruction).second)
      for (int at = 0; at < LLVMGetNumOperands(instruction); ++at)
        if (Value operand = LLVMIsAInstruction(LLVMGetOperand(instruction, at)))
          open.push_back(operand);
  }
  for (Value instruction : all)
    if (!needed.contains(instruction)) {
      if (LLVMGetFirstUse(instruction) != nullptr)
        LLVMReplaceAllUsesWith(instruction, LLVMGetPoison(LLVMTypeOf(instruction)));
      LLVMInstructionEraseFromParent(instruction);
    }
}

} // namespace weft::to_ptx
