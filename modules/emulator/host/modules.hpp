// The device code that a program has registered. It is unpacked and read when it is first used.
#pragma once
#include "host/api.hpp"
#include "host/code_bundle.hpp"
#include "machine/launch.hpp"

namespace weft::machine {

class LoadedModule {
public:
  /// The image is a fat binary, a `CodeBundle` or the text of PTX. With `is_lasting`, it stays where it is.
  /// `wave` is the width of the moment, which chooses among a bundle's code.
  LoadedModule(const void* image, bool is_lasting, const int& wave);

  [[nodiscard]] bool has_only_wide_code() const { return bundle_ && bundle_->narrow.empty(); }

  /// These report what is wrong with the code, and throw.
  Module& code();
  const Kernel& kernel(std::string_view name);
  /// Gives the variables their memory and their initial values on that device, if they have none.
  const VariableAddresses& variables(GlobalMemory& memory, int device);
  Allocation& variable(GlobalMemory& memory, int device, std::string_view name);
  void forget_variables(int device);

  /// A variable that the host knows has the same memory at both widths.
  void share_variable(const std::string& name) { shared_names_.insert(name); }
  /// HIP's kernels reach a managed variable through a pointer of its name.
  void point_variable(const std::string& name, std::uint64_t target) { targets_[name] = target; }

private:
  static constexpr int all_devices = -1;

  struct Variant {
    std::unique_ptr<Module> module;
    std::map<int, VariableAddresses> by_device;
    std::map<std::string, std::string_view, std::less<>> own_names; ///< By the host's.
  };

  Variant& variant() { return variants_[wave_ == 64 ? 1 : 0]; }
  [[nodiscard]] std::string ptx() const;
  VariableAddresses place(GlobalMemory& memory, int device);

  const int& wave_;
  std::span<const std::byte> image_;
  std::string copy_;
  std::optional<CodeBundle> bundle_;
  std::array<Variant, 2> variants_;
  std::set<std::string, std::less<>> shared_names_;
  std::map<std::pair<int, std::string>, std::uint64_t> shared_addresses_; ///< By device and name.
  std::map<std::string, std::uint64_t> targets_;
};

struct KernelEntry {
  LoadedModule* module;
  std::string name;
  std::map<int, int> most_dynamic_shared_bytes = {}; ///< By device, where the program has set it.
  bool allows_large_clusters = false;

  [[nodiscard]] const Kernel& kernel() const { return module->kernel(name); }
  [[nodiscard]] int dynamic_shared_limit(int device) const;
  [[nodiscard]] int most_threads() const { return Card::most_threads(kernel()); }
  [[nodiscard]] Capacity capacity() const;
  /// Returns the blocks, and the threads of each, that put most threads on the card. A `limit` of 0 is none.
  [[nodiscard]] std::pair<int, int> fullest_launch(int limit, int lanes,
                                                   const std::function<std::size_t(int)>& shared_bytes_of) const;
};

class Modules {
public:
  explicit Modules(const int& wave) : wave_{wave} {}

  LoadedModule& load(const void* image, bool is_lasting) { return modules_.emplace_back(image, is_lasting, wave_); }

  /// The entry's own address names it too.
  KernelEntry& add_kernel(LoadedModule& module, std::string name, const void* host_function = nullptr);
  KernelEntry& kernel(const void* function);

  void add_variable(LoadedModule& module, std::string name, const void* host_variable);
  Allocation& variable(GlobalMemory& memory, int device, const void* symbol);

  void forget_variables(int device);

private:
  const int& wave_;
  std::deque<LoadedModule> modules_; ///< None is ever unloaded, since findings point into them.
  std::deque<KernelEntry> entries_;
  std::unordered_map<const void*, KernelEntry*> kernels_;
  std::unordered_map<const void*, std::pair<LoadedModule*, std::string>> variables_;
};

} // namespace weft::machine
