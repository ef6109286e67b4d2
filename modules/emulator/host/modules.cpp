#include "host/modules.hpp"

#include "ptx/fat_binary.hpp"

#include <cstring>
#include <format>

namespace weft::machine {
namespace {

[[noreturn]] void refuse_code(const CodeError& error, cudaError_t code) {
  tell("device code cannot be loaded", 0, 0, [&] { return std::format(": {}", error.what()); }, error.what());
  throw ApiError{code};
}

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
      refuse_code(
          CodeError{std::format("{} points to {}, which its module does not define", variable.name, relocation.name)},
          cudaErrorInvalidPtx);
    address >>= 8 * relocation.first_byte;
    std::memcpy(allocation.data + relocation.offset, &address, relocation.bytes);
  }
}

} // namespace

LoadedModule::LoadedModule(const void* image, bool is_lasting) : image_{fat_binary_at(image)} {
  if (image_.empty()) {
    copy_ = static_cast<const char*>(image);
  } else if (!is_lasting) {
    copy_.assign(static_cast<const char*>(image), image_.size());
    image_ = std::as_bytes(std::span{copy_});
  }
}

Module& LoadedModule::code() {
  cudaError_t code = cudaErrorNoKernelImageForDevice;
  try {
    if (!module_) {
      if (copy_.starts_with("\177ELF"))
        throw CodeError{"it is a cubin, which has no PTX. Load PTX or a fat binary with it"};
      std::string text = image_.empty() ? copy_ : ptx_of(image_);
      code = cudaErrorInvalidPtx;
      module_ = std::make_unique<Module>(std::move(text));
    }
    return *module_;
  } catch (const CodeError& error) {
    refuse_code(error, code);
  }
}

const Kernel& LoadedModule::kernel(std::string_view name) {
  try {
    return code().kernel(name);
  } catch (const CodeError& error) {
    refuse_code(CodeError{std::format("{}\n  in the kernel {}", error.what(), source_name(name))}, cudaErrorInvalidPtx);
  }
}

const VariableAddresses& LoadedModule::variables(GlobalMemory& memory, int device) {
  if (const auto found = by_device_.find(device); found != by_device_.end())
    return found->second;
  const ModuleText& text = code().text();
  VariableAddresses addresses = managed_;
  std::vector<std::pair<const Variable*, Allocation*>> fresh;
  for (const auto& [name, variable] : text.variables) {
    if ((variable.space != Space::global && variable.space != Space::constant) || variable.is_external ||
        addresses.contains(&variable))
      continue;
    const MemoryKind kind = variable.is_managed                 ? MemoryKind::managed
                            : variable.space == Space::constant ? MemoryKind::constant
                                                                : MemoryKind::device;
    Allocation* const allocation = memory.allocate(kind, variable.bytes, device, source_name(name));
    require(allocation != nullptr, cudaErrorMemoryAllocation);
    allocation->is_variable = true;
    addresses[&variable] = allocation->address;
    if (variable.is_managed)
      managed_[&variable] = allocation->address;
    fresh.emplace_back(&variable, allocation);
  }
  for (const auto& [variable, allocation] : fresh)
    initialise(*allocation, *variable, text, addresses);
  return by_device_[device] = std::move(addresses);
}

Allocation& LoadedModule::variable(GlobalMemory& memory, int device, std::string_view name) {
  const VariableAddresses& addresses = variables(memory, device);
  const auto found = code().text().variables.find(name);
  require(found != code().text().variables.end() && addresses.contains(&found->second), cudaErrorInvalidSymbol);
  return *memory.find(addresses.at(&found->second));
}

int KernelEntry::dynamic_shared_limit(int device) const {
  const auto found = most_dynamic_shared_bytes.find(device);
  return found != most_dynamic_shared_bytes.end()
             ? found->second
             : std::max(Card::shared_per_block - static_cast<int>(kernel().static_shared_bytes), 0);
}

int KernelEntry::most_threads() const {
  const FunctionText& text = *kernel().entry->text;
  const Triple most = text.required_threads.value_or(text.most_threads.value_or(Triple{Card::threads_per_block, 1, 1}));
  return static_cast<int>(std::min<std::uint64_t>(volume(most), Card::threads_per_block));
}

KernelEntry& Modules::add_kernel(LoadedModule& module, std::string name, const void* host_function) {
  KernelEntry& entry = entries_.emplace_back(&module, std::move(name));
  kernels_[&entry] = &entry;
  if (host_function != nullptr)
    kernels_.try_emplace(host_function, &entry);
  return entry;
}

KernelEntry& Modules::kernel(const void* function) {
  const auto found = kernels_.find(function);
  require(found != kernels_.end(), cudaErrorInvalidDeviceFunction);
  return *found->second;
}

void Modules::add_variable(LoadedModule& module, std::string name, const void* host_variable) {
  variables_[host_variable] = {&module, std::move(name)};
}

Allocation& Modules::variable(GlobalMemory& memory, int device, const void* symbol) {
  const auto found = variables_.find(symbol);
  require(found != variables_.end(), cudaErrorInvalidSymbol);
  return found->second.first->variable(memory, device, found->second.second);
}

void Modules::forget_variables(int device) {
  for (LoadedModule& module : modules_)
    module.forget_variables(device);
}

} // namespace weft::machine
