// PTX that is launched directly: with no runtime and no streams, on memory that the caller lends.
//
// All programs of a process share one range of addresses, so only one thread at a time may use any of this. But any
// may destroy a program.
#pragma once
#include "machine/launch.hpp"

namespace weft::machine {

class Program {
public:
  /// It and the other members throw `CodeError`.
  explicit Program(std::string ptx);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Returns each kernel's symbol, with its name in the source.
  [[nodiscard]] std::map<std::string, std::string> kernel_names() const;
  [[nodiscard]] const Kernel& kernel(std::string_view symbol) { return module_.kernel(symbol); }

  /// Returns the symbol whose address is a variable's initial value.
  [[nodiscard]] std::string target_of(std::string_view variable) const;
  /// The bytes stay for as long as the process does.
  [[nodiscard]] std::span<std::byte> bytes_of(std::string_view variable);
  [[nodiscard]] const VariableAddresses& variables() const { return variables_; }

  [[nodiscard]] static GlobalMemory& memory();

private:
  [[nodiscard]] const Variable& variable_named(std::string_view name) const;

  Module module_;
  VariableAddresses variables_;
};

} // namespace weft::machine
