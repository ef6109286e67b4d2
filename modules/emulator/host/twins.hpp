// nvcc's PTX does not show where a row or a member ends within its array. So `weft run` also has Clang build each
// kernel, with a check at each subscript. That twin is tried first, on copies of what it writes, and tells nothing
// else.
#pragma once
#include "machine/launch.hpp"

namespace weft::machine {

class Twins {
public:
  /// Returns a kernel's twin, if it has one with a subscript to check. `variables` are those of the kernel's module.
  [[nodiscard]] std::optional<Twin> of(const Kernel& kernel, const VariableAddresses& variables);

private:
  void load();
  const Kernel* find(const Kernel& kernel);

  bool is_loaded_ = false;
  std::deque<Module> modules_;
  std::multimap<std::string, std::pair<Module*, std::string_view>> symbols_; ///< By demangled name.
  std::map<const Kernel*, const Kernel*> found_;
};

} // namespace weft::machine
