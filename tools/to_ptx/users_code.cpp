#include "users_code.hpp"

#include "amd/retarget.hpp"

#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <bit>
#include <map>
#include <regex>
#include <string>

namespace weft::to_ptx {
namespace {

constexpr auto whole_function = static_cast<LLVMAttributeIndex>(LLVMAttributeFunctionIndex);

/// A larger variable stays in memory, where the machine sees by itself what is unwritten.
constexpr std::size_t most_marked_scalars = 32;

unsigned attribute_kind(std::string_view name) { return LLVMGetEnumAttributeKindForName(name.data(), name.size()); }

LLVMAttributeRef attribute(Value user, std::string_view name) {
  return LLVMCreateEnumAttribute(LLVMGetTypeContext(LLVMTypeOf(user)), attribute_kind(name), 0);
}

Value without_casts(Value pointer) {
  while (LLVMIsAAddrSpaceCastInst(pointer) != nullptr ||
         (LLVMIsAConstantExpr(pointer) != nullptr && LLVMGetConstOpcode(pointer) == LLVMAddrSpaceCast))
    pointer = LLVMGetOperand(pointer, 0);
  return pointer;
}

bool is_zero(Value value) { return LLVMIsAConstantInt(value) != nullptr && LLVMConstIntGetZExtValue(value) == 0; }

std::vector<Value> fields_of(Value node) {
  std::vector<Value> fields(node != nullptr ? LLVMGetMDNodeNumOperands(node) : 0);
  if (!fields.empty())
    LLVMGetMDNodeOperands(node, fields.data());
  return fields;
}

/// nvcc takes a cast to `float4` at its word, and the card faults if the address is not aligned. Clang trusts the
/// declaration behind the cast instead, but its notes for alias analysis still have the type. This returns its mangled
/// name, unless the access is to a member of something, which may be packed.
std::string whole_type_of(Value access) {
  const unsigned kind = LLVMGetMDKindIDInContext(LLVMGetTypeContext(LLVMTypeOf(access)), "tbaa", 4);
  const std::vector<Value> tag =
      fields_of(LLVMGetMetadata(access, kind)); // the outermost type, the accessed one, and more
  const std::vector<Value> type =
      fields_of(tag.size() > 1 && tag[0] == tag[1] ? tag[1] : nullptr); // its parent, size and name
  unsigned length = 0;
  const char* const name = type.size() > 2 ? LLVMGetMDString(type[2], &length) : nullptr;
  return name != nullptr && std::string_view{name, length} != "omnipotent char" ? std::string{name, length} : "";
}

void restore_alignment(Value access, Value value) {
  LLVMModuleRef module = LLVMGetGlobalParent(LLVMGetBasicBlockParent(LLVMGetInstructionParent(access)));
  const std::uint64_t bytes = LLVMStoreSizeOfType(LLVMGetModuleDataLayout(module), LLVMTypeOf(value));
  if (LLVMGetAlignment(access) < bytes && bytes <= 8 && std::has_single_bit(bytes) && !whole_type_of(access).empty())
    LLVMSetAlignment(access, bytes);
}

bool is_local(Value pointer) {
  for (pointer = without_casts(pointer); LLVMIsAGetElementPtrInst(pointer) != nullptr;)
    pointer = without_casts(LLVMGetOperand(pointer, 0));
  return LLVMIsAAllocaInst(pointer) != nullptr || LLVMIsAArgument(pointer) != nullptr;
}

/// Any other pointer that a call gets may be one past an array's end.
bool is_accessed_by_call(Value call, unsigned argument) {
  const std::string_view callee = name_of(LLVMGetCalledValue(call));
  static const std::regex atomic{R"(_ZL?\d+atomic[A-Z].*)"};
  const bool is_assignment =
      LLVMIsAMemCpyInst(call) != nullptr && argument < 2 && LLVMIsAConstantInt(LLVMGetOperand(call, 2)) != nullptr;
  const bool is_reference =
      LLVMGetCallSiteEnumAttribute(call, argument + 1, attribute_kind("dereferenceable")) != nullptr;
  return is_assignment || is_reference || (argument == 0 && std::regex_match(callee.begin(), callee.end(), atomic));
}

std::vector<Value> pointers_accessed_by(Value instruction) {
  switch (LLVMGetInstructionOpcode(instruction)) {
  case LLVMLoad:
  case LLVMAtomicRMW:
  case LLVMAtomicCmpXchg: return {LLVMGetOperand(instruction, 0)};
  case LLVMStore: return {LLVMGetOperand(instruction, 1)};
  case LLVMCall: break;
  default: return {};
  }
  std::vector<Value> pointers;
  for (unsigned argument = 0; argument < LLVMGetNumArgOperands(instruction); ++argument)
    if (is_accessed_by_call(instruction, argument))
      pointers.push_back(LLVMGetOperand(instruction, argument));
  return pointers;
}

class Checks {
public:
  explicit Checks(Value function)
      : context_{LLVMGetTypeContext(LLVMTypeOf(function))}, builder_{LLVMCreateBuilderInContext(context_)},
        wide_{LLVMInt64TypeInContext(context_)} {}
  Checks(const Checks&) = delete;
  Checks& operator=(const Checks&) = delete;
  ~Checks() { LLVMDisposeBuilder(builder_); }

  /// Returns how many it has added.
  std::size_t check_subscripts(Value access, Value pointer) {
    std::size_t count = 0;
    for (pointer = without_casts(pointer); LLVMIsAGetElementPtrInst(pointer) != nullptr;
         pointer = without_casts(LLVMGetOperand(pointer, 0))) {
      if (LLVMGetNumOperands(pointer) != 3) // arithmetic on a pointer may leave its array, and come back
        break;
      LLVMTypeRef array = LLVMGetGEPSourceElementType(pointer);
      if (LLVMGetTypeKind(array) != LLVMArrayTypeKind || !has_own_bounds(pointer, array))
        continue;
      Value index = LLVMGetOperand(pointer, 2);
      const std::uint64_t length = LLVMGetArrayLength2(array);
      if (LLVMIsAConstantInt(index) != nullptr && LLVMConstIntGetZExtValue(index) < length)
        continue;
      move_before(access);
      assemble("weft.subscript $0, $1;", "l,l", LLVMVoidTypeInContext(context_),
               {LLVMBuildIntCast2(builder_, index, wide_, 1, ""), LLVMConstInt(wide_, length, 0)});
      ++count;
    }
    return count;
  }

  void check_alignment(Value copy) {
    constexpr std::uint64_t widest_access = 16;
    static const std::regex vector{
        R"(_ZTS(\d+u?(char|short|int|long|longlong|float|double)[24]|15HIP_vector_type.*Lj[24]EE|\d+__(half|nv_bfloat16)2))"};
    Value length = LLVMGetOperand(copy, 2);
    const bool is_vector = LLVMIsAConstantInt(length) != nullptr && std::regex_match(whole_type_of(copy), vector);
    for (const unsigned side : {0, 1}) {
      LLVMAttributeRef declared = LLVMGetCallSiteEnumAttribute(copy, side + 1, attribute_kind("align"));
      const std::uint64_t bytes =
          std::min<std::uint64_t>(widest_access, is_vector             ? LLVMConstIntGetZExtValue(length)
                                                 : declared != nullptr ? LLVMGetEnumAttributeValue(declared)
                                                                       : 1);
      if (Value pointer = LLVMGetOperand(copy, side);
          bytes >= (is_vector ? 2 : 8) && !is_local(pointer) && LLVMIsAConstant(pointer) == nullptr) {
        move_before(copy);
        assemble("weft.aligned $0, $1;", "l,l", LLVMVoidTypeInContext(context_),
                 {LLVMBuildPtrToInt(builder_, pointer, wide_, ""), LLVMConstInt(wide_, bytes, 0)});
      }
    }
  }

  /// Such as the end of a function that must return a value. LLVM would drop the way there.
  void trap_before(Value unreachable) {
    move_before(unreachable);
    assemble("trap;", "", LLVMVoidTypeInContext(context_), {});
  }

  /// LLVM would take any value that suits it for an unset one. A register that nothing writes is followed to its use.
  void mark_as_unset(Value variable, Value before) {
    LLVMTypeRef type = LLVMGetAllocatedType(variable);
    if (count_scalars(type) > most_marked_scalars)
      return;
    move_before(before);
    store_unset(variable, type);
  }

private:
  /// The machine knows the bounds of a whole variable. People index all rows through the first, and declare an array
  /// of any length as one of 0 or 1.
  static bool has_own_bounds(Value subscript, LLVMTypeRef array) {
    Value base = without_casts(LLVMGetOperand(subscript, 0));
    const bool is_first_row = LLVMIsAGetElementPtrInst(base) != nullptr &&
                              LLVMGetTypeKind(LLVMGetGEPSourceElementType(base)) != LLVMStructTypeKind &&
                              is_zero(LLVMGetOperand(base, LLVMGetNumOperands(base) - 1));
    const bool starts_variable =
        LLVMIsAGlobalVariable(base) != nullptr && LLVMGetTypeKind(LLVMGlobalGetValueType(base)) != LLVMStructTypeKind;
    return LLVMGetArrayLength2(array) > 1 && !is_first_row && !starts_variable;
  }

  static std::size_t count_scalars(LLVMTypeRef type) {
    if (LLVMGetTypeKind(type) == LLVMArrayTypeKind)
      return LLVMGetArrayLength2(type) * count_scalars(LLVMGetElementType(type));
    if (LLVMGetTypeKind(type) != LLVMStructTypeKind)
      return 1;
    std::size_t count = 0;
    for (unsigned member = 0; member < LLVMCountStructElementTypes(type); ++member)
      count += count_scalars(LLVMStructGetTypeAtIndex(type, member));
    return count;
  }

  void store_unset(Value pointer, LLVMTypeRef type) {
    const LLVMTypeKind kind = LLVMGetTypeKind(type);
    if (kind == LLVMStructTypeKind && LLVMIsPackedStruct(type) == 0) {
      for (unsigned member = 0; member < LLVMCountStructElementTypes(type); ++member)
        store_unset(LLVMBuildStructGEP2(builder_, type, pointer, member, ""), LLVMStructGetTypeAtIndex(type, member));
    } else if (kind == LLVMArrayTypeKind) {
      for (std::uint64_t at = 0; at < LLVMGetArrayLength2(type); ++at) {
        Value index = LLVMConstInt(wide_, at, 0);
        store_unset(LLVMBuildGEP2(builder_, LLVMGetElementType(type), pointer, &index, 1, ""),
                    LLVMGetElementType(type));
      }
    } else if (const char* const constraint = register_for(type)) {
      LLVMBuildStore(builder_, assemble("", constraint, type, {}), pointer);
    }
  }

  static const char* register_for(LLVMTypeRef type) {
    switch (LLVMGetTypeKind(type)) {
    case LLVMFloatTypeKind: return "=f";
    case LLVMDoubleTypeKind: return "=d";
    case LLVMHalfTypeKind:
    case LLVMBFloatTypeKind: return "=h";
    case LLVMPointerTypeKind: return LLVMGetPointerAddressSpace(type) == 0 ? "=l" : nullptr;
    case LLVMIntegerTypeKind: {
      const unsigned bits = LLVMGetIntTypeWidth(type);
      return bits <= 16 ? "=h" : bits == 32 ? "=r" : bits == 64 ? "=l" : nullptr;
    }
    default: return nullptr;
    }
  }

  void move_before(Value instruction) {
    LLVMPositionBuilderBefore(builder_, instruction);
    LLVMSetCurrentDebugLocation2(builder_, LLVMInstructionGetDebugLoc(instruction));
  }

  Value assemble(std::string_view code, std::string_view constraints, LLVMTypeRef result, std::vector<Value> inputs) {
    std::vector types(inputs.size(), wide_);
    LLVMTypeRef type = LLVMFunctionType(result, types.data(), types.size(), 0);
    const std::string text = std::string{machine::ptx_mark}.append(code);
    Value assembly = LLVMGetInlineAsm(type, text.data(), text.size(), constraints.data(), constraints.size(),
                                      code.empty() ? 0 : 1, 0, LLVMInlineAsmDialectATT, 0);
    Value call = LLVMBuildCall2(builder_, type, assembly, inputs.data(), inputs.size(), "");
    if (code.empty()) // so that it goes if nothing reads it
      for (const std::string_view name : {"memory", "nounwind", "willreturn"})
        LLVMAddCallSiteAttribute(call, whole_function, attribute(call, name));
    return call;
  }

  LLVMContextRef context_;
  LLVMBuilderRef builder_;
  LLVMTypeRef wide_;
};

} // namespace

std::vector<Value> functions_from(LLVMModuleRef module, const std::set<std::filesystem::path>& files) {
  std::map<LLVMMetadataRef, bool> is_among_files;
  std::vector<Value> functions = functions_of(module);
  std::erase_if(functions, [&](Value function) {
    LLVMMetadataRef scope = LLVMIsDeclaration(function) == 0 ? LLVMGetSubprogram(function) : nullptr;
    LLVMMetadataRef file = scope != nullptr ? LLVMDIScopeGetFile(scope) : nullptr;
    if (file == nullptr)
      return true;
    const auto [entry, is_new] = is_among_files.try_emplace(file);
    if (is_new) {
      const auto part = [&](auto get) {
        unsigned length = 0;
        const char* const text = get(file, &length);
        return std::filesystem::path{std::string{text, length}};
      };
      const std::filesystem::path path = weakly_canonical(part(LLVMDIFileGetDirectory) / part(LLVMDIFileGetFilename));
      entry->second = files.contains(path) || !exists(path); // which a #line of generated code may name
    }
    return !entry->second;
  });
  return functions;
}

std::size_t add_subscript_checks(Value function) {
  Checks checks{function};
  std::size_t count = 0;
  for (Value instruction : instructions_of(function))
    for (Value pointer : pointers_accessed_by(instruction))
      count += checks.check_subscripts(instruction, pointer);
  return count;
}

void add_checks(Value function) {
  add_subscript_checks(function);
  Checks checks{function};
  for (Value instruction : instructions_of(function))
    switch (LLVMGetInstructionOpcode(instruction)) {
    case LLVMLoad: restore_alignment(instruction, instruction); break;
    case LLVMStore: restore_alignment(instruction, LLVMGetOperand(instruction, 0)); break;
    case LLVMUnreachable: checks.trap_before(instruction); break;
    case LLVMCall:
      if (LLVMIsAMemCpyInst(instruction) != nullptr)
        checks.check_alignment(instruction);
      if (name_of(LLVMGetCalledValue(instruction)).starts_with("llvm.lifetime.start"))
        if (Value variable = LLVMIsAAllocaInst(LLVMGetOperand(instruction, 0)))
          checks.mark_as_unset(variable, LLVMGetNextInstruction(instruction));
      break;
    default: break;
    }
}

void spare(Value function) {
  for (const std::string_view name : {"alwaysinline", "minsize", "optsize"})
    LLVMRemoveEnumAttributeAtIndex(function, whole_function, attribute_kind(name));
  for (const std::string_view name : {"noinline", "optnone"})
    LLVMAddAttributeAtIndex(function, whole_function, attribute(function, name));
  for (Value instruction : instructions_of(function))
    if (LLVMIsACallInst(instruction) != nullptr) {
      LLVMRemoveCallSiteEnumAttribute(instruction, whole_function, attribute_kind("alwaysinline"));
      LLVMAddCallSiteAttribute(instruction, whole_function, attribute(function, "noinline"));
    }
}

void stop_sparing(LLVMModuleRef module) {
  for (Value function : functions_of(module)) {
    for (const std::string_view name : {"noinline", "optnone"})
      LLVMRemoveEnumAttributeAtIndex(function, whole_function, attribute_kind(name));
    for (Value instruction : instructions_of(function))
      if (LLVMIsACallInst(instruction) != nullptr)
        LLVMRemoveCallSiteEnumAttribute(instruction, whole_function, attribute_kind("noinline"));
  }
}

} // namespace weft::to_ptx
