#include "host/twins.hpp"

#include "host/variables.hpp"

#include <filesystem>
#include <fstream>

namespace weft::machine {

void Twins::load() {
  const char* const folder = std::getenv(twins_folder_variable);
  if (std::exchange(is_loaded_, true) || folder == nullptr)
    return;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator{folder})
    if (std::ifstream file{entry.path()}; entry.file_size() > 0) {
      Module& module = modules_.emplace_back(std::string{std::istreambuf_iterator{file}, {}});
      // The two compilers mangle what has no linkage in their own ways.
      for (const auto& [symbol, function] : module.text().functions)
        if (function.is_kernel)
          symbols_.emplace(demangled(symbol), std::pair{&module, symbol});
    }
}

const Kernel* Twins::find(const Kernel& kernel) {
  load();
  const auto [first, end] = symbols_.equal_range(demangled(kernel.entry->text->name));
  if (first == end || std::next(first) != end) // two sources may each have a static kernel of that name
    return nullptr;
  const auto& [module, symbol] = first->second;
  const Kernel& twin = module->kernel(symbol);
  return twin.traits.checks_subscripts && twin.entry->parameter_bytes == kernel.entry->parameter_bytes ? &twin
                                                                                                       : nullptr;
}

std::optional<Twin> Twins::of(const Kernel& kernel, const VariableAddresses& variables) {
  const auto [known, is_new] = found_.try_emplace(&kernel);
  if (is_new)
    known->second = find(kernel);
  if (known->second == nullptr)
    return std::nullopt;
  std::map<std::string, std::uint64_t> by_name;
  for (const auto& [variable, address] : variables)
    by_name[demangled(variable->name)] = address;
  Twin twin{known->second};
  for (const auto& [symbol, variable] : twin.kernel->entry->module->text().variables)
    if (const auto original = by_name.find(demangled(symbol)); original != by_name.end())
      twin.variables[&variable] = original->second;
  return twin;
}

} // namespace weft::machine
