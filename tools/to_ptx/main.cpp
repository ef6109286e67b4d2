// Makes the PTX that the machine runs of a device pass's unoptimised bitcode: `weft_to_ptx kernels|twins PROCESSOR
// BITCODE PTX USERS_FILE...`. Functions of other files than the user's are optimised, and in twins all are.
#include "amd/retarget.hpp"
#include "ptx/syntax.hpp"
#include "slicing.hpp"
#include "users_code.hpp"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <string>

extern "C" void LLVMInitializeAMDGPUTargetInfo(), LLVMInitializeAMDGPUTarget(), LLVMInitializeAMDGPUTargetMC(),
    LLVMInitializeNVPTXTargetInfo(), LLVMInitializeNVPTXTarget(), LLVMInitializeNVPTXTargetMC(),
    LLVMInitializeNVPTXAsmPrinter();

namespace weft::to_ptx {
namespace {

namespace fs = std::filesystem;

constexpr const char* nvptx = "nvptx64-nvidia-cuda";

/// `call` takes where to put LLVM's message, and returns whether it has failed.
void attempt(const auto& call) {
  if (char* message = nullptr; call(&message) != 0)
    throw std::runtime_error{message};
}

LLVMModuleRef parse(LLVMMemoryBufferRef buffer) {
  static LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = nullptr;
  attempt([&](char** message) { return LLVMParseIRInContext2(context, buffer, &module, message); });
  return module;
}

LLVMModuleRef read(const fs::path& path) {
  LLVMMemoryBufferRef buffer = nullptr;
  attempt([&](char** message) { return LLVMCreateMemoryBufferWithContentsOfFile(path.c_str(), &buffer, message); });
  return parse(buffer);
}

LLVMTargetMachineRef target_machine(const char* triple, const std::string& processor, LLVMCodeGenOptLevel level) {
  LLVMTargetRef target = nullptr;
  attempt([&](char** message) { return LLVMGetTargetFromTriple(triple, &target, message); });
  return LLVMCreateTargetMachine(target, triple, processor.c_str(), processor.starts_with("sm_") ? "+ptx88" : "", level,
                                 LLVMRelocDefault, LLVMCodeModelDefault);
}

void run_passes(LLVMModuleRef module, LLVMTargetMachineRef target, const char* passes) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMPassBuilderOptionsSetLoopVectorization(options, 0);
  LLVMPassBuilderOptionsSetSLPVectorization(options, 0);
  if (LLVMErrorRef error = LLVMRunPasses(module, passes, target, options))
    throw std::runtime_error{LLVMGetErrorMessage(error)};
}

void rename(Value value, std::string_view name) { LLVMSetValueName2(value, name.data(), name.size()); }

void link_in_place_of_own(LLVMModuleRef module, LLVMModuleRef library) {
  std::vector<std::string> names;
  for (Value function : functions_of(library)) {
    if (LLVMGetIntrinsicID(function) != 0)
      continue;
    const std::string& name = names.emplace_back(name_of(function));
    if (Value own = LLVMGetNamedFunction(module, name.c_str())) {
      rename(own, "");
      LLVMReplaceAllUsesWith(own, LLVMAddFunction(module, name.c_str(), LLVMGlobalGetValueType(function)));
      LLVMDeleteFunction(own);
    }
  }
  if (LLVMLinkModules2(module, library) != 0)
    throw std::runtime_error{"the device library cannot be linked"};
  for (const std::string& name : names)
    if (Value function = LLVMGetNamedFunction(module, name.c_str());
        function != nullptr && LLVMIsDeclaration(function) == 0)
      LLVMSetLinkage(function, LLVMInternalLinkage);
}

/// PTX has only the bytes of a shared array, and a finding should name its element.
std::string shape_of(Value variable) {
  constexpr unsigned shared_space = 3;
  std::string lengths;
  if (LLVMGetPointerAddressSpace(LLVMTypeOf(variable)) == shared_space && LLVMIsDeclaration(variable) == 0)
    for (LLVMTypeRef type = LLVMGlobalGetValueType(variable); LLVMGetTypeKind(type) == LLVMArrayTypeKind;
         type = LLVMGetElementType(type))
      lengths.append(lengths.empty() ? machine::shape_mark : "$").append(std::to_string(LLVMGetArrayLength2(type)));
  return lengths;
}

/// As without separate compilation, only kernels are called from outside. PTX allows no dot in a name.
void close(LLVMModuleRef module) {
  for (Value function : functions_of(module))
    if (const unsigned convention = LLVMGetFunctionCallConv(function); LLVMIsDeclaration(function) == 0 &&
                                                                       convention != LLVMAMDGPUKERNELCallConv &&
                                                                       convention != LLVMPTXKernelCallConv) {
      LLVMSetLinkage(function, LLVMInternalLinkage);
      LLVMSetVisibility(function, LLVMDefaultVisibility);
    }
  for (Value variable : list_from(LLVMGetFirstGlobal(module), LLVMGetNextGlobal))
    if (std::string name{name_of(variable)}; !name.starts_with("llvm.")) {
      std::ranges::replace(name, '.', '$');
      rename(variable, name + shape_of(variable));
    }
}

void write_ptx(LLVMModuleRef module, LLVMTargetMachineRef target, const fs::path& output) {
  attempt([&](char** message) {
    return LLVMTargetMachineEmitToFile(target, module, output.c_str(), LLVMAssemblyFile, message);
  });
}

/// It writes no file for a source that has no subscript to check.
void write_twins(const std::string& processor, const fs::path& input, const fs::path& output,
                 const std::set<fs::path>& users_files) {
  LLVMModuleRef module = read(input);
  close(module);
  std::size_t checks = 0;
  for (Value function : functions_from(module, users_files))
    checks += add_subscript_checks(function);
  if (checks == 0)
    return;
  LLVMTargetMachineRef target = target_machine(nvptx, processor, LLVMCodeGenLevelAggressive);
  run_passes(module, target, "default<O3>,function(infer-address-spaces)");
  for (Value function : functions_of(module))
    if (LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv)
      keep_only_checks_if_possible(function);
  write_ptx(module, target, output);
}

void write_kernels(const std::string& processor, const fs::path& input, const fs::path& output,
                   const std::set<fs::path>& users_files) {
  LLVMModuleRef module = read(input);
  const bool is_for_amd = processor.starts_with("gfx");
  if (is_for_amd)
    link_in_place_of_own(module, read(fs::read_symlink("/proc/self/exe").replace_filename("amd_library.bc")));
  close(module);

  LLVMTargetMachineRef target = target_machine(LLVMGetTarget(module), processor, LLVMCodeGenLevelAggressive);
  const std::vector<Value> users = functions_from(module, users_files);
  for (Value function : users) {
    add_checks(function);
    spare(function);
  }
  // rocPRIM's scan has all waves load a word that only the first uses, and then overwrites. Sunk to its use, it is no
  // race.
  run_passes(module, target, "default<O3>,function(sink)");
  stop_sparing(module);
  // None of these moves, merges or repeats an access to what threads share.
  run_passes(module, target, "cgscc(inline,function(sroa,instsimplify)),globaldce,function(infer-address-spaces)");

  if (is_for_amd) {
    // As AMD's back end does. Lanes that reach a block by several ways, as after `a || b`, then run it together.
    run_passes(module, target,
               "function(lower-switch,amdgpu-unify-divergent-exit-nodes,fix-irreducible,unify-loop-exits,"
               "structurizecfg<skip-uniform-regions>)");
    const std::string text = machine::retarget_to_ptx(LLVMPrintModuleToString(module), processor);
    module = parse(LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), "the retargeted code"));
  }
  // At any other level, the back end would merge the user's accesses and barriers.
  target = target_machine(nvptx, is_for_amd ? "sm_90" : processor, LLVMCodeGenLevelNone);
  LLVMSetModuleDataLayout(module, LLVMCreateTargetDataLayout(target));
  run_passes(module, target, "verify,always-inline,function(sroa,infer-address-spaces,instsimplify),globaldce");
  write_ptx(module, target, output);
}

} // namespace
} // namespace weft::to_ptx

int main(int argc, char** argv) try {
  if (argc < 5)
    throw std::runtime_error{"usage: weft_to_ptx kernels|twins PROCESSOR BITCODE PTX USERS_FILE..."};
  for (void (*const initialise)() :
       {LLVMInitializeAMDGPUTargetInfo, LLVMInitializeAMDGPUTarget, LLVMInitializeAMDGPUTargetMC,
        LLVMInitializeNVPTXTargetInfo, LLVMInitializeNVPTXTarget, LLVMInitializeNVPTXTargetMC,
        LLVMInitializeNVPTXAsmPrinter})
    initialise();
  std::set<std::filesystem::path> users_files;
  for (const char* const file : std::span{argv + 5, argv + argc})
    users_files.insert(std::filesystem::weakly_canonical(file));
  const auto write = std::string_view{argv[1]} == "twins" ? weft::to_ptx::write_twins : weft::to_ptx::write_kernels;
  write(argv[2], argv[3], argv[4], users_files);
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "weft: error: %s\n", error.what()));
  return 1;
}
