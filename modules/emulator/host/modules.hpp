// The device code that a program has registered. It is unpacked and read when it is first used.
#pragma once
#include "host/api.hpp"
#include "machine/launch.hpp"

namespace weft::machine {

class LoadedModule {
public:
  /// The image is a fat binary or the text of PTX. With `is_lasting`, it stays where it is.
  LoadedModule(const void* image, bool is_lasting);

  /// These report what is wrong with the code, and throw.
  Module& code();
  const Kernel& kernel(std::string_view name);
  /// Gives the variables their memory and their initial values on that device, if they have none.
  const VariableAddresses& variables(GlobalMemory& memory, int device);
  Allocation& variable(GlobalMemory& memory, int device, std::string_view name);
  void forget_variables(int device) { by_device_.erase(device); }

private:
  std::span<const std::byte> image_;
  std::string copy_;
  std::unique_ptr<Module> module_;
  std::map<int, VariableAddresses> by_device_;
  VariableAddresses managed_; ///< All devices share them.
};

struct KernelEntry {
  LoadedModule* module;
  std::string name;
  std::map<int, int> most_dynamic_shared_bytes = {}; ///< By device, where the program has set it.
  bool allows_large_clusters = false;

  [[nodiscard]] const Kernel& kernel() const { return module->kernel(name); }
  [[nodiscard]] int dynamic_shared_limit(int device) const;
  [[nodiscard]] int most_threads() const { return Card::most_threads(kernel()); }
};

class Modules {
public:
  LoadedModule& load(const void* image, bool is_lasting) { return modules_.emplace_back(image, is_lasting); }

  /// The entry's own address names it too.
  KernelEntry& add_kernel(LoadedModule& module, std::string name, const void* host_function = nullptr);
  KernelEntry& kernel(const void* function);

  void add_variable(LoadedModule& module, std::string name, const void* host_variable);
  Allocation& variable(GlobalMemory& memory, int device, const void* symbol);

  void forget_variables(int device);

private:
  std::deque<LoadedModule> modules_; ///< None is ever unloaded, since findings point into them.
  std::deque<KernelEntry> entries_;
  std::unordered_map<const void*, KernelEntry*> kernels_;
  std::unordered_map<const void*, std::pair<LoadedModule*, std::string>> variables_;
};

} // namespace weft::machine
