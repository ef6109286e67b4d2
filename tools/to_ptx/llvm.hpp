// Ranges over LLVM's C interface, which is the one that does not change with its version.
#pragma once
#include <llvm-c/Core.h>

#include <string_view>
#include <vector>

namespace weft::to_ptx {

using Value = LLVMValueRef;

template <class Item>
[[nodiscard]] std::vector<Item> list_from(Item first, Item (*next)(Item)) {
  std::vector<Item> items;
  for (Item item = first; item != nullptr; item = next(item))
    items.push_back(item);
  return items;
}

[[nodiscard]] inline std::vector<Value> functions_of(LLVMModuleRef module) {
  return list_from(LLVMGetFirstFunction(module), LLVMGetNextFunction);
}

[[nodiscard]] inline std::vector<Value> instructions_of(Value function) {
  std::vector<Value> instructions;
  for (LLVMBasicBlockRef block : list_from(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock))
    for (Value instruction : list_from(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
      instructions.push_back(instruction);
  return instructions;
}

[[nodiscard]] inline std::string_view name_of(Value value) {
  std::size_t length = 0;
  const char* const name = LLVMGetValueName2(value, &length);
  return {name, length};
}

} // namespace weft::to_ptx
