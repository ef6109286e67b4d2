// Makes the host's kernels launch, and describes them to the library in the structures of abi.hpp.
#include "device_code.hpp"

#include <cxxabi.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace weft::emulator {
namespace {

void rename(Value value, const std::string& name) { LLVMSetValueName2(value, name.data(), name.size()); }

/// Counts the parameters in a kernel's mangled name, if it has one.
std::optional<std::uint64_t> declared_parameters(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> readable{
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr, std::free};
  const std::string_view text = readable ? readable.get() : "";
  if (!text.ends_with(')'))
    return std::nullopt;
  std::uint64_t count = text.ends_with("()") ? 0 : 1;
  int depth = 0;
  for (auto letter = text.rbegin(); letter != text.rend() && (depth > 0 || letter == text.rbegin()); ++letter) {
    depth += int{*letter == ')' || *letter == '>'} - int{*letter == '(' || *letter == '<'};
    count += *letter == ',' && depth == 1 ? 1 : 0;
  }
  return count;
}

void delete_body(Value function) {
  const Values instructions = instructions_of(function);
  for (Value instruction : instructions)
    if (LLVMGetFirstUse(instruction) != nullptr)
      LLVMReplaceAllUsesWith(instruction, LLVMGetPoison(LLVMTypeOf(instruction)));
  for (Value instruction : instructions)
    LLVMInstructionEraseFromParent(instruction);
  for (Block block : blocks_of(function))
    LLVMDeleteBasicBlock(block);
  LLVMSetSubprogram(function, nullptr);
}

class HostCode {
public:
  HostCode(Module host, const DeviceCode& code) : host_{host}, code_{code} {}

  /// Moves one copy of the device's code into the host's module.
  void link(Module copy, const std::string& suffix) {
    for (Value function : functions_of(copy)) {
      if (name_of(function).starts_with(hook_prefix)) {
        make_internal(function);
        add_attribute(function, "alwaysinline");
      } else if (is_thread(function) || name_of(function).ends_with(".resume")) {
        rename(function, std::string{name_of(function)} + suffix);
      }
    }
    if (Value requirement = LLVMGetNamedFunction(copy, "weft_emulator_require_aligned"))
      for (Value call : users_of(requirement))
        replace(call, nullptr);
    run_passes(copy, "globaldce,always-inline,function(sroa),globaldce");

    // The linker sees only external names, and renames the others.
    std::map<Value, LLVMLinkage> hidden;
    Values variables;
    for (Value variable : variables_of(copy)) {
      const std::string name{name_of(variable)};
      if (Value own = LLVMGetNamedGlobal(host_, name.c_str());
          LLVMIsDeclaration(variable) != 0 && own != nullptr && LLVMGetLinkage(own) == LLVMInternalLinkage) {
        hidden[own] = LLVMInternalLinkage;
        LLVMSetLinkage(own, LLVMExternalLinkage);
      }
      if (LLVMIsThreadLocal(variable) == 0 && !name.starts_with("weft."))
        variables.push_back(variable);
    }
    // The linker renames and merges them, so only a list of their addresses still tells which they were.
    if (suffix == ".checked") {
      Value list = constant_pointer(copy, LLVMConstArray2(pointer_type(), variables.data(), variables.size()));
      LLVMSetLinkage(list, LLVMExternalLinkage);
      rename(list, "weft.variables");
    }
    if (LLVMLinkModules2(host_, copy) != 0)
      throw std::runtime_error{"the kernels do not link with the rest of their source"};
    for (const auto& [variable, linkage] : hidden)
      LLVMSetLinkage(variable, linkage);
  }

  void add_launchers() {
    Values sites;
    for (const SiteRecord& site : code_.sites)
      sites.push_back(record({text(site.location.line), text(site.location.callers), text(site.array),
                              number(static_cast<std::uint64_t>(site.access)), number(site.alignment),
                              number(site.is_block_scoped), number(site.is_observed), number(site.is_tested),
                              number(static_cast<std::uint64_t>(site.needs_written))}));
    Value site_list = constant_pointer(host_, list_of(host_, sites));

    Values kernels;
    for (const KernelRecord& kernel : code_.kernels) {
      kernels.push_back(constant_pointer(host_, describe(kernel, site_list)));
      add_launcher(kernel, kernels.back());
    }
    Value variables = LLVMGetNamedGlobal(host_, "weft.variables");
    make_internal(variables);
    Value source = constant_pointer(host_, record({list_of(host_, kernels), describe_variables(variables)}));
    if (Value marker = LLVMGetNamedFunction(host_, "weft_emulator_needs_weft_enable_kernels"))
      for (Value call : users_of(marker))
        replace(call, source);
  }

  /// The host's own copies of device functions must link, though nothing may call them.
  void disarm_device_functions() const {
    Value refusal = function_in(host_, "weft_emulator_not_in_a_kernel", void_type(), {});
    for (const char* const name :
         {"weft_emulator_wait", "weft_emulator_in_block_scope", "weft_emulator_require_aligned"})
      if (Value marker = LLVMGetNamedFunction(host_, name))
        LLVMReplaceAllUsesWith(marker, refusal);
    for (Value variable : variables_of(host_))
      if (is_in_section(variable, "weft.shared") || name_of(variable).starts_with("weft_emulator_")) {
        LLVMSetInitializer(variable, LLVMConstNull(LLVMGlobalGetValueType(variable)));
        make_internal(variable);
      }
  }

private:
  static Value number(std::uint64_t value) { return integer(64, value); }

  static Value record(Values fields) { return LLVMConstStructInContext(context(), fields.data(), fields.size(), 0); }

  static Value list_of(Module module, Values items) {
    return record({items.empty()
                       ? LLVMConstNull(pointer_type())
                       : constant_pointer(module, LLVMConstArray2(LLVMTypeOf(items[0]), items.data(), items.size())),
                   number(items.size())});
  }

  Value text(const std::string& characters) {
    Value& pointer = texts_[characters];
    return pointer = pointer != nullptr ? pointer : string_pointer(host_, characters);
  }

  /// Describes the variables of a list, and all that their first values point to.
  [[nodiscard]] Value describe_variables(Value list) const {
    Values described;
    std::set<Value> seen;
    for (Values open{LLVMGetInitializer(list)}; !open.empty();) {
      Value constant = open.back();
      open.pop_back();
      if (LLVMIsAFunction(constant) != nullptr || !seen.insert(constant).second)
        continue;
      std::ranges::copy(operands_of(constant), std::back_inserter(open));
      if (LLVMIsAGlobalVariable(constant) != nullptr && LLVMIsThreadLocal(constant) == 0 &&
          LLVMTypeIsSized(LLVMGlobalGetValueType(constant)) != 0) {
        LLVMSetUnnamedAddress(constant, LLVMNoUnnamedAddr);
        const std::string_view name = name_of(constant);
        described.push_back(describe(host_,
                                     {name.starts_with('.') ? "a string" : std::string{name.substr(0, name.find('.'))},
                                      LLVMGlobalGetValueType(constant), 1},
                                     constant, 0));
      }
    }
    return list_of(host_, described);
  }

  /// The dynamic shared memory has no type.
  static Value describe(Module module, const VariableRecord& variable, Value address, std::uint32_t slot) {
    const auto bytes_of = [&](Type type) {
      return type != nullptr ? LLVMABISizeOfType(LLVMGetModuleDataLayout(module), type) : 0;
    };
    Type element = variable.type;
    Values shape;
    for (; element != nullptr && LLVMGetTypeKind(element) == LLVMArrayTypeKind; element = LLVMGetElementType(element))
      shape.push_back(number(LLVMGetArrayLength2(element)));
    return record({string_pointer(module, variable.symbol), address, number(slot), number(bytes_of(variable.type)),
                   number(variable.alignment), number(bytes_of(element)), list_of(module, shape)});
  }

  Value describe(const KernelRecord& kernel, Value sites) {
    const auto thread = [&](const char* suffix) {
      Value function = LLVMGetNamedFunction(host_, (kernel.name + thread_suffix + suffix).c_str());
      make_internal(function);
      return function;
    };
    Values shared;
    for (const std::uint32_t slot : kernel.shared_slots)
      shared.push_back(describe(host_, code_.shared[slot], LLVMConstNull(pointer_type()), slot));
    Values parameters;
    for (const Parameter& parameter : kernel.parameters)
      parameters.push_back(record({number(parameter.argument), number(parameter.offset_in_argument),
                                   number(parameter.offset), number(parameter.bytes)}));
    const std::uint64_t passed = kernel.parameters.empty() ? 0 : kernel.parameters.back().argument + 1;
    return record({text(kernel.name), LLVMGetNamedFunction(host_, kernel.name.c_str()), thread(".checked"),
                   thread(".unchecked"), sites, list_of(host_, shared), list_of(host_, parameters),
                   number(kernel.argument_bytes), number(declared_parameters(kernel.name).value_or(passed) != passed),
                   number(kernel.most_threads)});
  }

  void add_launcher(const KernelRecord& kernel, Value description) const {
    Value function = LLVMGetNamedFunction(host_, kernel.name.c_str());
    delete_body(function);
    LLVMSetSection(function, "");
    LLVMSetUnnamedAddress(function, LLVMNoUnnamedAddr);
    build_at_end(LLVMAppendBasicBlockInContext(context(), function, ""));
    Value packed = LLVMBuildAlloca(builder(), LLVMArrayType2(integer_type(8), kernel.argument_bytes + 1), "");
    for (unsigned which = 0; const ParameterRecord& parameter : kernel.parameters) {
      Value offset = number(parameter.offset);
      Value place = LLVMBuildGEP2(builder(), integer_type(8), packed, &offset, 1, "");
      Value argument = LLVMGetParam(function, which++);
      if (parameter.is_in_memory)
        LLVMBuildMemCpy(builder(), place, 1, argument, 1, number(parameter.bytes));
      else
        LLVMSetAlignment(LLVMBuildStore(builder(), argument, place), 1);
    }
    build_call(host_, "weft_emulator_launch", void_type(), {description, packed});
    LLVMBuildRetVoid(builder());
  }

  Module host_;
  const DeviceCode& code_;
  std::map<std::string, Value> texts_;
};

} // namespace

void link_into_host(Module host, const DeviceCode& checked, Module unchecked) {
  HostCode code{host, checked};
  code.link(checked.module, ".checked");
  code.link(unchecked, ".unchecked");
  code.add_launchers();
  code.disarm_device_functions();
  run_passes(host, "globaldce");
}

} // namespace weft::emulator
