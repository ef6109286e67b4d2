#include "ir.hpp"

#include <llvm-c/Comdat.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <set>
#include <stdexcept>

namespace weft::emulator {
namespace {

template <class T>
std::vector<T> list_from(T first, T (*next)(T)) {
  std::vector<T> all;
  for (; first != nullptr; first = next(first))
    all.push_back(first);
  return all;
}

unsigned attribute_kind(std::string_view name) { return LLVMGetEnumAttributeKindForName(name.data(), name.size()); }
unsigned mark_kind(std::string_view name) { return LLVMGetMDKindIDInContext(context(), name.data(), name.size()); }

Value without_offsets(Value address) {
  while (LLVMIsAGetElementPtrInst(address) != nullptr ||
         (LLVMIsAConstantExpr(address) != nullptr && LLVMTypeOf(LLVMGetOperand(address, 0)) == pointer_type()))
    address = LLVMGetOperand(address, 0);
  return address;
}

} // namespace

LLVMContextRef context() {
  static LLVMContextRef shared = LLVMContextCreate();
  return shared;
}

LLVMBuilderRef builder() {
  static LLVMBuilderRef shared = LLVMCreateBuilderInContext(context());
  return shared;
}

Values functions_of(Module module) { return list_from(LLVMGetFirstFunction(module), LLVMGetNextFunction); }
Values variables_of(Module module) { return list_from(LLVMGetFirstGlobal(module), LLVMGetNextGlobal); }
Values aliases_of(Module module) { return list_from(LLVMGetFirstGlobalAlias(module), LLVMGetNextGlobalAlias); }
Values parameters_of(Value function) { return list_from(LLVMGetFirstParam(function), LLVMGetNextParam); }
Values instructions_of(Block block) { return list_from(LLVMGetFirstInstruction(block), LLVMGetNextInstruction); }

std::vector<Block> blocks_of(Value function) {
  return list_from(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock);
}

std::vector<Block> successors_of(Block block) {
  Value terminator = LLVMGetBasicBlockTerminator(block);
  std::vector<Block> all(LLVMGetNumSuccessors(terminator));
  for (unsigned which = 0; which < all.size(); ++which)
    all[which] = LLVMGetSuccessor(terminator, which);
  return all;
}

Values instructions_of(Value function) {
  Values all;
  for (Block block : blocks_of(function))
    for (Value instruction : instructions_of(block))
      all.push_back(instruction);
  return all;
}

Values operands_of(Value user) {
  Values all(LLVMGetNumOperands(user));
  for (unsigned which = 0; which < all.size(); ++which)
    all[which] = LLVMGetOperand(user, which);
  return all;
}

Values users_of(Value value) {
  Values all;
  for (LLVMUseRef use : list_from(LLVMGetFirstUse(value), LLVMGetNextUse))
    all.push_back(LLVMGetUser(use));
  return all;
}

std::string_view name_of(Value value) {
  std::size_t length = 0;
  const char* const name = LLVMGetValueName2(value, &length);
  return {name, length};
}

bool is_in_section(Value global, std::string_view section) {
  const char* const own = LLVMGetSection(global);
  return own != nullptr && own == section;
}

Value callee_of(Value value) {
  return LLVMIsACallInst(value) != nullptr || LLVMIsAInvokeInst(value) != nullptr ? LLVMGetCalledValue(value) : nullptr;
}

bool calls(Value value, std::string_view name_prefix) {
  Value callee = callee_of(value);
  return callee != nullptr && name_of(callee).starts_with(name_prefix);
}

Value condition_of(Value value) {
  if (LLVMIsASwitchInst(value) != nullptr)
    return LLVMGetOperand(value, 0);
  return LLVMIsABranchInst(value) != nullptr && LLVMGetNumSuccessors(value) > 1 ? LLVMGetCondition(value) : nullptr;
}

std::optional<std::uint64_t> constant_of(Value value) {
  return LLVMIsAConstantInt(value) != nullptr ? std::optional{LLVMConstIntGetZExtValue(value)} : std::nullopt;
}

std::uint64_t size_of(Module module, Type type) { return LLVMStoreSizeOfType(LLVMGetModuleDataLayout(module), type); }

Value origin_of(Value address) {
  Value nearest = without_offsets(address);
  std::set<Value> seen;
  Value origin = nullptr;
  for (Values open{nearest}; !open.empty();) {
    Value pointer = without_offsets(open.back());
    open.pop_back();
    if (!seen.insert(pointer).second || LLVMIsUndef(pointer) != 0)
      continue;
    if (LLVMIsAPHINode(pointer) != nullptr || LLVMIsASelectInst(pointer) != nullptr) {
      const Values choices = operands_of(pointer);
      open.insert(open.end(), choices.begin() + (LLVMIsASelectInst(pointer) != nullptr ? 1 : 0), choices.end());
    } else if (origin == nullptr) {
      origin = pointer;
    } else {
      return nearest;
    }
  }
  // Where a path leaves the pointer undefined, the origin need not have been computed.
  for (Value pointer : seen)
    if (LLVMIsUndef(pointer) != 0 && origin != nullptr && LLVMIsAAllocaInst(origin) == nullptr)
      return nearest;
  return origin != nullptr ? origin : nearest;
}

LLVMAttributeRef attribute_of(Value function, unsigned index, std::string_view name) {
  return LLVMIsAFunction(function) != nullptr ? LLVMGetEnumAttributeAtIndex(function, index, attribute_kind(name))
                                              : LLVMGetCallSiteEnumAttribute(function, index, attribute_kind(name));
}

void add_attribute(Value function, std::string_view name) {
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(context(), attribute_kind(name), 0));
}

void remove_attribute(Value function, unsigned index, std::string_view name) {
  if (LLVMIsAFunction(function) != nullptr)
    LLVMRemoveEnumAttributeAtIndex(function, index, attribute_kind(name));
  else
    LLVMRemoveCallSiteEnumAttribute(function, index, attribute_kind(name));
}

void mark(Value instruction, std::string_view name) {
  LLVMSetMetadata(instruction, mark_kind(name),
                  LLVMMetadataAsValue(context(), LLVMMDNodeInContext2(context(), nullptr, 0)));
}

bool is_marked(Value instruction, std::string_view name) {
  return LLVMGetMetadata(instruction, mark_kind(name)) != nullptr;
}

void make_internal(Value global) {
  LLVMSetVisibility(global, LLVMDefaultVisibility);
  LLVMSetLinkage(global, LLVMInternalLinkage);
  if (LLVMIsAGlobalAlias(global) == nullptr) {
    LLVMSetComdat(global, nullptr);
    LLVMSetSection(global, "");
  }
}

void run_passes(Module module, const char* passes) {
  static LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  if (LLVMErrorRef error = LLVMRunPasses(module, passes, nullptr, options))
    throw std::runtime_error{LLVMGetErrorMessage(error)};
}

Type pointer_type() { return LLVMPointerTypeInContext(context(), 0); }
Type void_type() { return LLVMVoidTypeInContext(context()); }
Type integer_type(unsigned bits) { return LLVMIntTypeInContext(context(), bits); }
Value integer(unsigned bits, std::uint64_t value) { return LLVMConstInt(integer_type(bits), value, 0); }

Value constant_pointer(Module module, Value contents) {
  Value constant = LLVMAddGlobal(module, LLVMTypeOf(contents), "weft.constant");
  LLVMSetInitializer(constant, contents);
  LLVMSetGlobalConstant(constant, 1);
  LLVMSetLinkage(constant, LLVMPrivateLinkage);
  LLVMSetUnnamedAddress(constant, LLVMGlobalUnnamedAddr);
  return constant;
}

Value string_pointer(Module module, std::string_view text) {
  return constant_pointer(module, LLVMConstStringInContext2(context(), text.data(), text.size(), 0));
}

void build_before(Value instruction) {
  LLVMPositionBuilderBefore(builder(), instruction);
  LLVMSetCurrentDebugLocation2(builder(), LLVMInstructionGetDebugLoc(instruction));
}

void build_after(Value instruction) {
  if (LLVMIsAPHINode(instruction) != nullptr)
    return build_at_head(LLVMGetInstructionParent(instruction));
  LLVMPositionBuilderBefore(builder(), LLVMGetNextInstruction(instruction));
  LLVMSetCurrentDebugLocation2(builder(), LLVMInstructionGetDebugLoc(instruction));
}

void build_at_head(Block block) {
  Value first = LLVMGetFirstInstruction(block);
  while (LLVMIsAPHINode(first) != nullptr || LLVMIsALandingPadInst(first) != nullptr)
    first = LLVMGetNextInstruction(first);
  build_before(first);
}

void build_at_end(Block block) {
  LLVMPositionBuilderAtEnd(builder(), block);
  LLVMSetCurrentDebugLocation2(builder(), nullptr);
}

Value function_in(Module module, const std::string& name, Type result, std::vector<Type> parameters) {
  Value known = LLVMGetNamedFunction(module, name.c_str());
  return known != nullptr
             ? known
             : LLVMAddFunction(module, name.c_str(), LLVMFunctionType(result, parameters.data(), parameters.size(), 0));
}

Value intrinsic_in(Module module, std::string_view name, std::vector<Type> overloads) {
  return LLVMGetIntrinsicDeclaration(module, LLVMLookupIntrinsicID(name.data(), name.size()), overloads.data(),
                                     overloads.size());
}

Value build_call(Value function, Values arguments) {
  return LLVMBuildCall2(builder(), LLVMGlobalGetValueType(function), function, arguments.data(), arguments.size(), "");
}

Value build_call(Module module, const std::string& name, Type result, const Values& arguments) {
  std::vector<Type> types;
  types.reserve(arguments.size());
  for (Value argument : arguments)
    types.push_back(LLVMTypeOf(argument));
  return build_call(function_in(module, name, result, types), arguments);
}

Value add_local(Value function, Type type) {
  static LLVMBuilderRef at_entry = LLVMCreateBuilderInContext(context()); // the usual one keeps its place
  Value instruction = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function));
  LLVMPositionBuilderBefore(at_entry, instruction);
  Value local = LLVMBuildAlloca(at_entry, type, "weft.local");
  while (LLVMIsAAllocaInst(instruction) != nullptr || calls(instruction, "llvm.coro."))
    instruction = LLVMGetNextInstruction(instruction);
  LLVMPositionBuilderBefore(at_entry, instruction);
  LLVMBuildStore(at_entry, LLVMConstNull(type), local);
  return local;
}

void replace(Value instruction, Value replacement) {
  if (LLVMGetFirstUse(instruction) != nullptr)
    LLVMReplaceAllUsesWith(instruction, replacement);
  LLVMInstructionEraseFromParent(instruction);
}

} // namespace weft::emulator
