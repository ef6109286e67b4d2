#include "machine/variables.hpp"

#include <algorithm>
#include <cstring>
#include <format>

namespace weft::machine {
namespace {

void initialise(Allocation& allocation, const Variable& variable, const ModuleText& text,
                const VariableAddresses& addresses) {
  allocation.define(0, allocation.bytes);
  if (allocation.is_host_visible())
    std::memset(allocation.data, 0, allocation.bytes);
  std::ranges::copy(variable.initial, allocation.data);
  for (const Relocation& relocation : variable.relocations) {
    std::uint64_t address = relocation.addend;
    if (const auto target = text.variables.find(relocation.name);
        target != text.variables.end() && addresses.contains(&target->second))
      address += addresses.at(&target->second);
    else if (const auto function = text.functions.find(relocation.name); function != text.functions.end())
      address += Module::address_of(function->second);
    else
      throw CodeError{std::format("{} points to {}, which its module does not define", variable.name, relocation.name)};
    address >>= 8 * relocation.first_byte;
    std::memcpy(allocation.data + relocation.offset, &address, relocation.bytes);
  }
}

} // namespace

VariableAddresses place_variables(const ModuleText& text, GlobalMemory& memory, int device,
                                  VariableAddresses addresses) {
  std::vector<std::pair<const Variable*, Allocation*>> fresh;
  for (const auto& [name, variable] : text.variables) {
    if ((variable.space != Space::global && variable.space != Space::constant) || variable.is_external ||
        addresses.contains(&variable))
      continue;
    const MemoryKind kind = variable.is_managed                 ? MemoryKind::managed
                            : variable.space == Space::constant ? MemoryKind::constant
                                                                : MemoryKind::device;
    Allocation* const allocation = memory.allocate(kind, variable.bytes, device, source_name(name));
    if (allocation == nullptr)
      throw std::bad_alloc{};
    allocation->is_variable = true;
    addresses[&variable] = allocation->address;
    fresh.emplace_back(&variable, allocation);
  }
  for (const auto& [variable, allocation] : fresh)
    initialise(*allocation, *variable, text, addresses);
  return addresses;
}

} // namespace weft::machine
