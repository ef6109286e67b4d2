#include "device_code.hpp"

#include <llvm-c/DebugInfo.h>

#include <cstdio>

namespace weft::emulator {

Values DeviceCode::functions() const {
  Values all;
  for (Value function : functions_of(module))
    if (LLVMIsDeclaration(function) == 0 && !name_of(function).starts_with(hook_prefix))
      all.push_back(function);
  return all;
}

Location DeviceCode::location_of(Value instruction) const {
  const auto has_line = [](Value one) { return LLVMGetDebugLocLine(one) != 0; };
  while (!has_line(instruction) && LLVMGetNextInstruction(instruction) != nullptr)
    instruction = LLVMGetNextInstruction(instruction);

  Location location;
  std::string innermost;
  for (LLVMMetadataRef frame = LLVMInstructionGetDebugLoc(instruction); frame != nullptr;
       frame = LLVMDILocationGetInlinedAt(frame)) {
    LLVMMetadataRef file = LLVMDIScopeGetFile(LLVMDILocationGetScope(frame));
    unsigned lengths[2]{};
    const char* const directory = LLVMDIFileGetDirectory(file, &lengths[0]);
    const char* const name = LLVMDIFileGetFilename(file, &lengths[1]);
    const std::string path = normal_path({directory, lengths[0]}, {name, lengths[1]});
    const std::string line = path + ":" + std::to_string(LLVMDILocationGetLine(frame));
    if (facts.is_system_file(path))
      innermost = innermost.empty() ? line : innermost;
    else if (location.line.empty())
      location.line = line;
    else
      location.callers += ", called from " + line;
  }
  return location.line.empty() ? Location{innermost, ""} : location;
}

Value DeviceCode::add_site(Value instruction, SiteRecord site) {
  if (sites.size() == std::size_t{1} << site_bits)
    refuse(instruction, "the kernels of one source may have 2^18 accesses, once inlined; split this one");
  site.location = location_of(instruction);
  sites.push_back(std::move(site));
  return integer(32, sites.size() - 1);
}

Value DeviceCode::build_hook(std::string_view name, const Values& arguments) const {
  Value function = LLVMGetBasicBlockParent(LLVMGetInsertBlock(builder()));
  Values all = is_thread(function) ? parameters_of(function)
                                   : Values{build_call(module, "weft_emulator_current_thread", pointer_type(), {}),
                                            build_call(module, "weft_emulator_current_block", pointer_type(), {})};
  all.insert(all.end(), arguments.begin(), arguments.end());
  Value hook = LLVMGetNamedFunction(module, std::string{hook_prefix}.append(name).c_str());
  return hook != nullptr ? build_call(hook, all)
                         : build_call(module, "weft_emulator_" + std::string{name}, pointer_type(), all);
}

void DeviceCode::refuse(Value instruction, const std::string& reason) {
  const Location location = location_of(instruction);
  const std::string text = location.line + ": error: " + reason;
  if (errors.insert(text).second)
    static_cast<void>(std::fprintf(stderr, "%s%s\n", text.c_str(), location.callers.c_str()));
}

} // namespace weft::emulator
