// LLVM's C interface, made brief.
#pragma once
#include <llvm-c/Core.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::emulator {

using Module = LLVMModuleRef;
using Value = LLVMValueRef;
using Type = LLVMTypeRef;
using Block = LLVMBasicBlockRef;
using Values = std::vector<Value>;

/// All modules share one.
LLVMContextRef context();
LLVMBuilderRef builder();

// These return copies, so the lists may change while they are walked.
Values functions_of(Module module);
Values variables_of(Module module);
Values aliases_of(Module module);
Values parameters_of(Value function);
std::vector<Block> blocks_of(Value function);
std::vector<Block> successors_of(Block block);
Values instructions_of(Block block);
Values instructions_of(Value function);
Values operands_of(Value user);
Values users_of(Value value);

std::string_view name_of(Value value);
bool is_in_section(Value global, std::string_view section);

/// Returns null unless the value is a call.
Value callee_of(Value value);
bool calls(Value value, std::string_view name_prefix);

/// Returns null unless the value is a terminator that chooses by one.
Value condition_of(Value value);

std::optional<std::uint64_t> constant_of(Value value);
std::uint64_t size_of(Module module, Type type);

/// Returns the pointer from which every path computes the address.
Value origin_of(Value address);

LLVMAttributeRef attribute_of(Value function, unsigned index, std::string_view name);
void add_attribute(Value function, std::string_view name);
void remove_attribute(Value function, unsigned index, std::string_view name);

/// A mark on an instruction, which survives the copying of its module.
void mark(Value instruction, std::string_view name);
bool is_marked(Value instruction, std::string_view name);

void make_internal(Value global);
void run_passes(Module module, const char* passes);

Type pointer_type();
Type void_type();
Type integer_type(unsigned bits);
Value integer(unsigned bits, std::uint64_t value);

/// Returns a pointer to a new constant.
Value constant_pointer(Module module, Value contents);
Value string_pointer(Module module, std::string_view text);

/// The builder's place. What it builds takes that instruction's line.
void build_before(Value instruction);
void build_after(Value instruction);
void build_at_head(Block block);
void build_at_end(Block block);

Value function_in(Module module, const std::string& name, Type result, std::vector<Type> parameters);
Value intrinsic_in(Module module, std::string_view name, std::vector<Type> overloads = {});
Value build_call(Value function, Values arguments);

/// Calls a function of the library, which it declares from the arguments.
Value build_call(Module module, const std::string& name, Type result, const Values& arguments);

/// Returns a new variable of the function's own, which starts as zeros.
Value add_local(Value function, Type type);

/// Gives the instruction's users another value, if it has any, and deletes it.
void replace(Value instruction, Value replacement);

} // namespace weft::emulator
