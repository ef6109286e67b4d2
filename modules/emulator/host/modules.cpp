#include "host/modules.hpp"

#include "machine/variables.hpp"
#include "ptx/fat_binary.hpp"

#include <format>

namespace weft::machine {
namespace {

[[noreturn]] void refuse_code(const CodeError& error, cudaError_t code) {
  tell("device code cannot be loaded", 0, 0, [&] { return std::format(": {}", error.what()); }, error.what());
  throw ApiError{code};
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
  try {
    return by_device_[device] = place_variables(code().text(), memory, device, managed_);
  } catch (const CodeError& error) {
    refuse_code(error, cudaErrorInvalidPtx);
  }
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
