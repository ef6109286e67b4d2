// A vendor's compiler takes a cast to `float4` at its word, and the GPU faults if the address is not aligned. Clang
// trusts the declaration behind the cast instead. Its notes for alias analysis still tell the type, so the alignment is
// put back.
#include "device_code.hpp"

#include <algorithm>

namespace weft::emulator {
namespace {

constexpr std::string_view type_note = "tbaa";

Values fields_of(Value node) {
  Values fields(LLVMGetMDNodeNumOperands(node));
  LLVMGetMDNodeOperands(node, fields.data());
  return fields;
}

/// Returns the mangled name of what is accessed, unless that is a member of something, which may be packed.
std::string_view whole_type_of(Value access) {
  Value note = LLVMGetMetadata(access, LLVMGetMDKindIDInContext(context(), type_note.data(), type_note.size()));
  const Values tag = note != nullptr ? fields_of(note) : Values{}; // the outermost type, the accessed one, and more
  const Values type = tag.size() > 1 && tag[0] == tag[1] ? fields_of(tag[1]) : Values{}; // its parent, size and name
  unsigned length = 0;
  const char* const name = type.size() > 2 ? LLVMGetMDString(type[2], &length) : nullptr;
  return {name, length};
}

bool is_aligned_vector(std::string_view type) {
  if (type.starts_with("_ZTSN4weft8emulator11Float16Pair"))
    return true;
  if (!type.starts_with("_ZTS") || (!type.ends_with('2') && !type.ends_with('4')))
    return false;
  type = type.substr(0, type.size() - 1).substr(std::min(type.find_first_not_of("0123456789", 4), type.size() - 1));
  type.remove_prefix(type.starts_with('u') ? 1 : 0);
  return std::ranges::count(
             std::initializer_list<std::string_view>{"char", "short", "int", "long", "longlong", "float", "double"},
             type) > 0;
}

void restore_alignment(Module module, Value access) {
  constexpr std::uint64_t most = 16;
  const std::string_view type = whole_type_of(access);
  const bool is_store = LLVMIsAStoreInst(access) != nullptr;
  if (is_store || LLVMIsALoadInst(access) != nullptr) {
    const std::uint64_t bytes = size_of(module, LLVMTypeOf(is_store ? LLVMGetOperand(access, 0) : access));
    if (!type.empty() && type != "omnipotent char" && bytes <= 8 && (bytes & (bytes - 1)) == 0 &&
        LLVMGetAlignment(access) < bytes)
      LLVMSetAlignment(access, bytes);
  } else if (LLVMIsAMemCpyInst(access) != nullptr && is_aligned_vector(type)) {
    const std::uint64_t bytes = constant_of(LLVMGetOperand(access, 2)).value_or(1);
    for (const unsigned operand : {1, 2})
      LLVMSetInstrParamAlignment(access, operand, std::min(bytes, most));
  }
}

} // namespace

void restore_alignments(const DeviceCode& code) {
  for (Value function : code.functions())
    for (Value instruction : instructions_of(function))
      restore_alignment(code.module, instruction);
}

void drop_type_notes(Module module) {
  const unsigned kinds[] = {LLVMGetMDKindIDInContext(context(), type_note.data(), type_note.size()),
                            LLVMGetMDKindIDInContext(context(), "tbaa.struct", sizeof "tbaa.struct" - 1)};
  for (Value function : functions_of(module))
    for (Value instruction : instructions_of(function))
      for (const unsigned kind : kinds)
        LLVMSetMetadata(instruction, kind, nullptr);
}

} // namespace weft::emulator
