#include "direct/program.hpp"

#include "machine/variables.hpp"

#include <format>

namespace weft::machine {

Program::Program(std::string ptx) : module_{std::move(ptx)} {
  variables_ = place_variables(module_.text(), memory(), 0);
}

Program::~Program() { forget_sites(module_); }

GlobalMemory& Program::memory() {
  static auto* const one = new GlobalMemory{true};
  return *one;
}

std::map<std::string, std::string> Program::kernel_names() const {
  std::map<std::string, std::string> names;
  for (const auto& [symbol, text] : module_.text().functions)
    if (text.is_kernel && !text.body.empty())
      names.emplace(symbol, source_name(symbol));
  return names;
}

const Variable& Program::variable_named(std::string_view name) const {
  for (const auto& [variable, address] : variables_)
    if (variable->name == name || source_name(variable->name) == name)
      return *variable;
  throw CodeError{std::format("the module has no global or constant variable {}", name)};
}

std::string Program::target_of(std::string_view variable) const {
  return std::string{variable_named(variable).relocations.at(0).name};
}

std::span<std::byte> Program::bytes_of(std::string_view variable) {
  const Allocation& allocation = *memory().find(variables_.at(&variable_named(variable)));
  return {allocation.data, allocation.bytes};
}

} // namespace weft::machine
