// A module of PTX, whose functions are decoded when they are first needed.
#pragma once
#include "ptx/code.hpp"

namespace weft::machine {

/// A block's shared memory starts here, as on the card, so that no array has the address 0.
inline constexpr std::uint32_t first_shared_address = 1024;

/// A kernel with all that it may call.
struct Kernel {
  const Function* entry = nullptr;
  Traits traits;
  std::unordered_map<const Variable*, std::uint32_t> shared_addresses;
  std::uint32_t static_shared_bytes = 0;
  std::uint32_t dynamic_shared_address = 0;
  std::uint32_t local_bytes = 0;
};

/// Its members throw `CodeError`. Only one thread at a time may ask for what is not decoded yet.
class Module {
public:
  explicit Module(std::string ptx) : text_{parse_module(std::move(ptx))} {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  [[nodiscard]] const ModuleText& text() const { return text_; }
  const Function& function(const FunctionText& text);
  const Kernel& kernel(std::string_view name);

  /// Returns the function whose address this is, if it is one of this module's.
  [[nodiscard]] const FunctionText* function_at(std::uint64_t address) const;
  [[nodiscard]] static std::uint64_t address_of(const FunctionText& text) {
    return reinterpret_cast<std::uint64_t>(&text);
  }

private:
  std::vector<const Function*> reachable_from(const FunctionText& entry);

  ModuleText text_;
  std::map<std::uint64_t, std::unique_ptr<Function>> functions_; ///< By address.
  std::map<std::string_view, Kernel> kernels_;
};

} // namespace weft::machine
