// From a copy of the whole source to one coroutine for each kernel.
#include "device_code.hpp"

#include <llvm-c/Comdat.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <stdexcept>

namespace weft::emulator {
namespace {

/// A class with its own copy constructor or destructor is passed by a pointer that does not tell its size.
bool is_passed_indirectly(Value parameter) {
  return std::ranges::any_of(users_of(parameter), [](Value user) {
    return LLVMIsAStoreInst(user) != nullptr && name_of(LLVMGetOperand(user, 1)).ends_with("indirect_addr");
  });
}

Type type_at_a_launch(Value kernel, unsigned parameter) {
  for (Value user : users_of(kernel))
    if (callee_of(user) == kernel && LLVMIsAAllocaInst(LLVMGetOperand(user, parameter)) != nullptr)
      return LLVMGetAllocatedType(LLVMGetOperand(user, parameter));
  return nullptr;
}

KernelRecord describe(DeviceCode& code, Value kernel) {
  KernelRecord record{std::string{name_of(kernel)}, {}};
  std::uint64_t arguments = 0;
  for (unsigned number = 0; Value parameter : parameters_of(kernel)) {
    Type type = LLVMTypeOf(parameter);
    LLVMAttributeRef by_value = attribute_of(kernel, number + 1, "byval");
    const bool is_in_memory = by_value != nullptr || is_passed_indirectly(parameter);
    if (is_in_memory)
      type = by_value != nullptr ? LLVMGetTypeAttributeValue(by_value) : type_at_a_launch(kernel, number);
    if (type == nullptr) {
      code.refuse(instructions_of(kernel).back(),
                  "weft needs a launch of this kernel in its own source, because the class of '" +
                      std::string{name_of(parameter)} + "' is not trivial to copy");
      type = pointer_type();
    }
    LLVMAttributeRef asked = is_in_memory ? attribute_of(kernel, number + 1, "align") : nullptr;
    const std::uint64_t alignment = asked != nullptr
                                        ? LLVMGetEnumAttributeValue(asked)
                                        : LLVMABIAlignmentOfType(LLVMGetModuleDataLayout(code.module), type);
    const std::uint64_t offset = (record.argument_bytes + alignment - 1) / alignment * alignment;
    const bool is_second_half = name_of(parameter).ends_with("coerce1");
    arguments += is_second_half ? 0 : 1;
    const std::uint64_t bytes = size_of(code.module, type);
    record.parameters.push_back({{arguments - 1, is_second_half ? 8U : 0U, offset, bytes}, alignment, is_in_memory});
    record.argument_bytes = offset + bytes;
    ++number;
  }
  return record;
}

/// Each annotation is the function, the text, a file, a line and the arguments.
void read_launch_bounds(Module host, std::vector<KernelRecord>& kernels) {
  Value annotations = LLVMGetNamedGlobal(host, "llvm.global.annotations");
  for (Value annotation : annotations != nullptr ? operands_of(LLVMGetInitializer(annotations)) : Values{}) {
    const Values fields = operands_of(annotation);
    std::size_t length = 0;
    const auto kernel = std::ranges::find(kernels, name_of(fields[0]), &KernelRecord::name);
    if (kernel == kernels.end() ||
        LLVMGetAsString(LLVMGetInitializer(fields[1]), &length) != std::string{"weft.launch_bounds"})
      continue;
    const auto bound = constant_of(LLVMGetAggregateElement(LLVMGetInitializer(fields[4]), 0)).value_or(0);
    kernel->most_threads = bound > 0 ? std::min(bound, kernel->most_threads) : kernel->most_threads;
  }
}

/// Leaves the copy with functions and constants of its own, and with the host's variables.
void detach(Module copy, Module host) {
  for (Value alias : aliases_of(copy)) {
    LLVMReplaceAllUsesWith(alias, LLVMAliasGetAliasee(alias));
    make_internal(alias);
  }
  for (Value function : functions_of(copy)) {
    if (LLVMIsDeclaration(function) != 0)
      continue;
    make_internal(function);
    if (name_of(function).starts_with(hook_prefix))
      LLVMSetLinkage(function, LLVMExternalLinkage); // until they are used
    remove_attribute(function, LLVMAttributeFunctionIndex, "optnone");
    remove_attribute(function, LLVMAttributeFunctionIndex, "noinline");
    for (unsigned parameter = 1; parameter <= LLVMCountParams(function); ++parameter)
      remove_attribute(function, parameter, "noalias"); // __restrict__ says nothing about other threads
  }
  for (Value variable : variables_of(copy)) {
    const std::string name{name_of(variable)};
    const bool is_the_hosts = LLVMIsGlobalConstant(variable) == 0 && LLVMIsThreadLocal(variable) == 0 &&
                              LLVMGetLinkage(variable) != LLVMPrivateLinkage &&
                              LLVMGetNamedGlobal(host, name.c_str()) != nullptr;
    if (name.starts_with("llvm.")) {
      LLVMDeleteGlobal(variable);
    } else if (is_the_hosts) {
      LLVMSetInitializer(variable, nullptr);
      LLVMSetComdat(variable, nullptr);
      LLVMSetLinkage(variable, LLVMExternalLinkage);
      LLVMGlobalClearMetadata(variable);
    } else if (LLVMIsDeclaration(variable) == 0 && !is_in_section(variable, "weft.shared")) {
      make_internal(variable);
    } else if (LLVMIsDeclaration(variable) == 0) {
      make_internal(variable);
      LLVMSetSection(variable, "weft.shared");
    }
  }
}

Value declare_like(Value kernel, const std::string& name) {
  Value function = function_in(LLVMGetGlobalParent(kernel), name, pointer_type(), {pointer_type(), pointer_type()});
  std::vector<LLVMAttributeRef> attributes(LLVMGetAttributeCountAtIndex(kernel, LLVMAttributeFunctionIndex));
  LLVMGetAttributesAtIndex(kernel, LLVMAttributeFunctionIndex, attributes.data());
  for (LLVMAttributeRef attribute : attributes)
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute);
  for (const char* const unwanted : {"alwaysinline", "noreturn", "inlinehint"})
    remove_attribute(function, LLVMAttributeFunctionIndex, unwanted);
  return function;
}

Value build_argument(const DeviceCode& code, const ParameterRecord& parameter, Type type) {
  Value packed = code.build_hook("argument", {integer(64, parameter.offset)});
  if (!parameter.is_in_memory)
    return LLVMBuildLoad2(builder(), type, packed, "");
  Value copy = LLVMBuildAlloca(builder(), LLVMArrayType2(integer_type(8), parameter.bytes), "an argument");
  LLVMSetAlignment(copy, parameter.alignment);
  LLVMBuildMemCpy(builder(), copy, parameter.alignment, packed, 1, integer(64, parameter.bytes));
  return copy;
}

void add_thread(const DeviceCode& code, const KernelRecord& record, Value kernel) {
  Value thread = declare_like(kernel, record.name + thread_suffix);
  add_attribute(thread, "presplitcoroutine");
  // The code after a suspension takes its attributes from this, such as the target's features and the sanitizers.
  Value prototype = declare_like(kernel, record.name + ".resume");

  build_at_end(LLVMAppendBasicBlockInContext(context(), thread, ""));
  Value pointer_size = integer(32, sizeof(void*));
  Value id = build_call(intrinsic_in(code.module, "llvm.coro.id.retcon"),
                        {pointer_size, pointer_size, LLVMGetParam(thread, 0), prototype,
                         function_in(code.module, "weft_emulator_allocate_frame", pointer_type(), {integer_type(64)}),
                         function_in(code.module, "weft_emulator_free_frame", void_type(), {pointer_type()})});
  Value handle = build_call(intrinsic_in(code.module, "llvm.coro.begin"), {id, LLVMConstNull(pointer_type())});
  Values arguments;
  for (unsigned number = 0; const ParameterRecord& parameter : record.parameters) {
    arguments.push_back(build_argument(code, parameter, LLVMTypeOf(LLVMGetParam(kernel, number))));
    remove_attribute(kernel, ++number, "byval"); // it has been copied
  }
  build_call(kernel, arguments);
  build_call(intrinsic_in(code.module, "llvm.coro.end"),
             {handle, integer(1, 0), LLVMConstNull(LLVMTokenTypeInContext(context()))});
  LLVMBuildUnreachable(builder());
}

/// A thread that returns before a barrier means to. One that only runs off the end does not.
void mark_returns(const DeviceCode& code, Value function) {
  if (LLVMGetReturnType(LLVMGlobalGetValueType(function)) != void_type())
    return;
  for (Block block : blocks_of(function)) {
    Value jump = LLVMGetBasicBlockTerminator(block);
    if (LLVMIsABranchInst(jump) == nullptr || condition_of(jump) != nullptr)
      continue;
    unsigned lengths[2]{};
    const char* const directory = LLVMGetDebugLocDirectory(jump, &lengths[0]);
    const char* const file = LLVMGetDebugLocFilename(jump, &lengths[1]);
    if (code.facts.return_lines.contains(
            {normal_path({directory, lengths[0]}, {file, lengths[1]}), LLVMGetDebugLocLine(jump)})) {
      build_before(jump);
      build_call(code.module, "weft_emulator_return", void_type(), {});
    }
  }
}

bool is_recursive(Value function) {
  std::set<Value> callers;
  for (Values open{function}; !open.empty();) {
    Value callee = open.back();
    open.pop_back();
    for (Value user : users_of(callee))
      if (callee_of(user) == callee)
        if (Value caller = LLVMGetBasicBlockParent(LLVMGetInstructionParent(user)); callers.insert(caller).second)
          open.push_back(caller);
  }
  return callers.contains(function);
}

/// Inlining makes each call of a barrier a site of its own.
void inline_callees(const DeviceCode& code) {
  for (Value function : code.functions()) {
    mark_returns(code, function);
    if (!is_thread(function) && !is_recursive(function))
      add_attribute(function, "alwaysinline");
  }
  // Each round may make direct calls of more function pointers. The hooks stay calls, for the later steps to find.
  for (Value function : functions_of(code.module))
    if (name_of(function).starts_with(hook_prefix))
      remove_attribute(function, LLVMAttributeFunctionIndex, "alwaysinline");
  run_passes(code.module, "function(unreachableblockelim,sroa)");
  for (int round = 0; round < 3; ++round)
    run_passes(code.module, "always-inline,function(unreachableblockelim,sroa),globaldce");
}

} // namespace

void make_threads(DeviceCode& code, Module host) {
  for (Value function : functions_of(host))
    if (is_in_section(function, "weft.kernel") && LLVMIsDeclaration(function) == 0)
      code.kernels.push_back(describe(code, function));
  read_launch_bounds(host, code.kernels);
  detach(code.module, host);

  std::map<Value, LLVMMetadataRef> subprograms;
  for (const KernelRecord& record : code.kernels) {
    Value kernel = LLVMGetNamedFunction(code.module, record.name.c_str());
    if (kernel == nullptr || LLVMIsDeclaration(kernel) != 0) {
      code.refuse(instructions_of(LLVMGetNamedFunction(host, record.name.c_str())).back(),
                  "this kernel does not exist where __CUDA_ARCH__ or __HIP_DEVICE_COMPILE__ is defined");
      continue;
    }
    add_thread(code, record, kernel);
    subprograms[LLVMGetNamedFunction(code.module, (record.name + thread_suffix).c_str())] = LLVMGetSubprogram(kernel);
  }
  run_passes(code.module, "globaldce");
  restore_alignments(code);
  drop_type_notes(code.module);
  drop_type_notes(host);
  inline_callees(code);
  // The kernel was inlined at no line, so its lines stand in the thread as they are.
  for (const auto& [thread, subprogram] : subprograms)
    LLVMSetSubprogram(thread, subprogram);
}

} // namespace weft::emulator
