#include "host/modules.hpp"

#include "machine/variables.hpp"
#include "ptx/fat_binary.hpp"

#include <cstring>
#include <format>
#include <regex>

namespace weft::machine {
namespace {

[[noreturn]] void refuse_code(const CodeError& error, cudaError_t code) {
  tell("device code cannot be loaded", 0, 0, [&] { return std::format(": {}", error.what()); }, error.what());
  throw ApiError{code, error.what()};
}

/// Returns a name as CUDA's headers would have it. A CUDA source is compiled as HIP for waves of 64.
std::string in_cudas_types(std::string_view symbol) {
  static const std::pair<std::regex, const char*> spellings[] = {
      {std::regex{R"(HIP_vector_type<unsigned )"}, "HIP_vector_type<u"},
      {std::regex{R"(HIP_vector_type<(\w+) ?(\w*), (\d)u>)"}, "$1$2$3"},
      {std::regex{"__hip_"}, "__nv_"},
      {std::regex{" >"}, ">"}};
  std::string name = demangled(symbol);
  for (const auto& [pattern, replacement] : spellings)
    name = std::regex_replace(name, pattern, replacement);
  return name;
}

/// Returns the name under which a table of the module has a symbol of the host's.
std::string_view own_name(const auto& table, std::string_view symbol) {
  if (const auto found = table.find(symbol); found != table.end())
    return found->first;
  const std::string wanted = in_cudas_types(symbol);
  const auto found = std::ranges::find(table, wanted, [](const auto& entry) { return in_cudas_types(entry.first); });
  return found != table.end() ? found->first : symbol;
}

} // namespace

LoadedModule::LoadedModule(const void* image, bool is_lasting, const int& wave)
    : wave_{wave}, image_{fat_binary_at(image)} {
  if (image_.empty() && is_lasting)
    bundle_ = CodeBundle::at(static_cast<const char*>(image));
  if (image_.empty() && !bundle_) {
    copy_ = static_cast<const char*>(image);
  } else if (!is_lasting) {
    copy_.assign(static_cast<const char*>(image), image_.size());
    image_ = std::as_bytes(std::span{copy_});
  }
}

std::string LoadedModule::ptx() const {
  if (bundle_) {
    const std::string_view text = wave_ == 64 ? bundle_->wide : bundle_->narrow;
    if (text.empty())
      throw CodeError{std::format("the program was not built for waves of {}", wave_)};
    if (text.starts_with(CodeBundle::failure_mark))
      throw CodeError{std::string{text.substr(CodeBundle::failure_mark.size())}};
    return std::string{text};
  }
  if (copy_.starts_with("\177ELF"))
    throw CodeError{"it is a cubin, which has no PTX. Load PTX or a fat binary with it"};
  if (copy_.starts_with("__CLANG_OFFLOAD_BUNDLE__") || copy_.starts_with("CCOB"))
    throw CodeError{"it is AMD's machine code. Give weft the source"};
  if (wave_ == 64)
    throw CodeError{
        "it was built for NVIDIA, whose waves have 32 lanes, and WEFT_EMULATED_WAVE asks for 64. Give weft the source"};
  return image_.empty() ? copy_ : ptx_of(image_);
}

Module& LoadedModule::code() {
  cudaError_t code = cudaErrorNoKernelImageForDevice;
  try {
    std::unique_ptr<Module>& module = variant().module;
    if (!module) {
      std::string text = ptx();
      code = cudaErrorInvalidPtx;
      module = std::make_unique<Module>(std::move(text));
    }
    return *module;
  } catch (const CodeError& error) {
    refuse_code(error, code);
  }
}

const Kernel& LoadedModule::kernel(std::string_view name) {
  try {
    Module& module = code();
    auto known = variant().own_names.find(name);
    if (known == variant().own_names.end()) {
      known = variant().own_names.emplace(name, "").first;
      known->second = bundle_ ? own_name(module.text().functions, known->first) : known->first;
    }
    return module.kernel(known->second);
  } catch (const CodeError& error) {
    refuse_code(CodeError{std::format("{}\n  in the kernel {}", error.what(), source_name(name))}, cudaErrorInvalidPtx);
  }
}

VariableAddresses LoadedModule::place(GlobalMemory& memory, int device) {
  const ModuleText& text = code().text();
  const auto key_of = [&](const Variable& variable) {
    return std::pair{variable.is_managed ? all_devices : device, std::string{variable.name}};
  };
  VariableAddresses known;
  for (const auto& [name, variable] : text.variables)
    if (const auto found = shared_addresses_.find(key_of(variable)); found != shared_addresses_.end())
      known[&variable] = found->second;
  VariableAddresses addresses = place_variables(text, memory, device, std::move(known));
  for (const auto& [variable, address] : addresses) {
    // The address of a function is that of one width's.
    if (variable->is_managed || (shared_names_.contains(variable->name) && variable->relocations.empty()))
      shared_addresses_[key_of(*variable)] = address;
    if (const auto target = targets_.find(std::string{variable->name}); target != targets_.end())
      std::memcpy(memory.find(address)->data, &target->second, sizeof target->second);
  }
  return addresses;
}

const VariableAddresses& LoadedModule::variables(GlobalMemory& memory, int device) {
  if (const auto found = variant().by_device.find(device); found != variant().by_device.end())
    return found->second;
  try {
    VariableAddresses addresses = place(memory, device);
    return variant().by_device[device] = std::move(addresses);
  } catch (const CodeError& error) {
    refuse_code(error, cudaErrorInvalidPtx);
  }
}

void LoadedModule::forget_variables(int device) {
  for (Variant& each : variants_)
    each.by_device.erase(device);
  std::erase_if(shared_addresses_, [&](const auto& entry) { return entry.first.first == device; });
}

Allocation& LoadedModule::variable(GlobalMemory& memory, int device, std::string_view name) {
  const VariableAddresses& addresses = variables(memory, device);
  const auto found = code().text().variables.find(name);
  require(found != code().text().variables.end() && addresses.contains(&found->second), cudaErrorInvalidSymbol);
  return *memory.find(addresses.at(&found->second));
}

int KernelEntry::dynamic_shared_limit(int device) const {
  if (module->code().text().is_for_amd) // it need not be asked for
    return std::max(Card::amd_shared_per_block - static_cast<int>(kernel().static_shared_bytes), 0);
  const auto found = most_dynamic_shared_bytes.find(device);
  return found != most_dynamic_shared_bytes.end()
             ? found->second
             : std::max(Card::shared_per_block - static_cast<int>(kernel().static_shared_bytes), 0);
}

Capacity KernelEntry::capacity() const {
  const ModuleText& text = module->code().text();
  return text.is_for_amd ? Capacity::of_amd(text.has_wide_waves) : Capacity{};
}

std::pair<int, int> KernelEntry::fullest_launch(int limit, int lanes,
                                                const std::function<std::size_t(int)>& shared_bytes_of) const {
  std::pair best{0, 0};
  for (int threads = std::min(most_threads(), limit > 0 ? limit : Card::threads_per_block); threads > 0;
       threads = (threads - 1) / lanes * lanes)
    if (const int blocks = capacity().resident_blocks(threads, kernel().static_shared_bytes + shared_bytes_of(threads));
        blocks * threads > best.first * best.second)
      best = {blocks, threads};
  return best;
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
  module.share_variable(name);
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
