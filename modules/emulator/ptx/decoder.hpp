// Turns statements into instructions. Each opcode has a function in isa/, which takes the modifiers and operands that
// it knows. If any is left, the statement becomes an instruction that fails by name when it is reached.
#pragma once
#include "ptx/code.hpp"

#include <magic_enum/magic_enum.hpp>

#include <initializer_list>
#include <span>

namespace weft::machine {

class Decoder;
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

[[nodiscard]] Width width_of(Type type);

class Decoder {
public:
  Decoder(const ModuleText& module, Function& function);

  /// Fills the function's code. Its registers have no slots yet.
  void decode();

  [[nodiscard]] std::string_view opcode() const { return statement_->opcode; }
  [[nodiscard]] Function& function() { return function_; }
  [[noreturn]] static void refuse(std::string_view why = {});
  static void require(bool is_known, std::string_view why = {}) {
    if (!is_known)
      refuse(why);
  }

  // Modifiers may come in any order, but types are taken from the left.
  [[nodiscard]] bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  std::string_view take_next();
  /// Returns the index of the one that was there.
  std::optional<int> take_any(std::initializer_list<std::string_view> modifiers);
  int take_one(std::initializer_list<std::string_view> modifiers);
  /// Returns the rest of a modifier with this start, if a digit follows that.
  std::optional<std::string_view> take_numbered(std::string_view start);
  Type take_type(std::initializer_list<Type> allowed = {});

  /// Takes the leftmost modifier that is an enumerator's name, less any underscore at its end.
  template <class Enum>
  std::optional<Enum> take_named() {
    for (const std::string_view modifier : modifiers_)
      for (auto [value, name] : magic_enum::enum_entries<Enum>())
        if (name.remove_suffix(name.ends_with('_') ? 1 : 0); name == modifier && take(modifier))
          return value;
    return std::nullopt;
  }

  // Operands are taken from the left.
  [[nodiscard]] std::size_t operands_left() const { return statement_->operands.size() - next_operand_; }
  [[nodiscard]] bool has_operand() const { return operands_left() != 0; }
  [[nodiscard]] const Operand& peek() const;
  const Operand& operand();
  std::uint64_t integer();

  /// A register of another width than the type is converted, by an instruction before or after the statement's own.
  Register input(const Operand& operand, Type type);
  Register output(const Operand& operand, Type type);
  Register input(Type type) { return input(operand(), type); }
  Register output(Type type) { return output(operand(), type); }
  /// The next operand is a list in braces, or one value. Each value of 128 bits gives two registers.
  std::vector<Register> inputs(Type type);
  std::vector<Register> outputs(Type type);
  /// Returns the type with which a register was declared.
  [[nodiscard]] std::optional<Type> declared_type(const Operand& operand) const;
  [[nodiscard]] bool is_function(const Operand& operand) const;

  /// Returns the register of `[base + offset]`, and sets the rest. A parameter that lies in local memory sets the
  /// space.
  Register address(const Operand& operand, MemoryAccess& access);
  /// Returns the index among the function's variables.
  int variable(const Operand& operand);
  /// Returns the index of the statement. `decode` changes the targets of branches to those of instructions.
  [[nodiscard]] std::uint32_t label(std::string_view name) const;
  [[nodiscard]] std::vector<std::uint32_t> branch_table(std::string_view name) const;

  Register temporary(Width width);
  Register constant(std::uint64_t bits, Width width = Width::word);
  Register carry();

  /// Adds an instruction under the statement's guard. The reference lasts until the next is added.
  Instruction& emit(Handler handler, std::vector<Register> outputs, std::vector<Register> inputs,
                    Spread spread = Spread::whole);
  /// The same, with the next operands as one output and some inputs.
  Instruction& emit_plain(Handler handler, Type output_type, std::initializer_list<Type> input_types,
                          Spread spread = Spread::whole);
  /// Adds an instruction whose output is a new register, and returns that.
  Register compute(Handler handler, Width width, std::vector<Register> inputs, Spread spread = Spread::whole);

  /// By register: whether it is written before each read, although a guard hides that.
  [[nodiscard]] const std::vector<bool>& temporaries() const { return is_temporary_; }

private:
  struct Declared {
    int scope;
    Type type;
    int elements;
  };
  struct Widening {
    Register to, from;
    Type type;
  };

  void decode_statement();
  void spell_out_vectors(Statement& statement) const;
  Register element_of(const Operand& operand, const Declared& declared);
  void emit_failure(const CodeError& error);
  [[nodiscard]] std::optional<Declared> find_register(std::string_view name) const;
  [[nodiscard]] const Variable* find_variable(std::string_view name) const;
  Register named_register(std::string_view name, const Declared& declared, int half = 0);
  Register special_register(const Operand& operand, Width width);
  Register preset(Preset preset, Width width);
  Register new_register(Width width, bool is_temporary);
  int use(const Variable& variable);
  std::vector<Register> list(Type type, Register (Decoder::*one)(const Operand&, Type));

  const ModuleText& module_;
  Function& function_;
  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  std::size_t next_operand_ = 0;
  std::optional<Register> guard_, carry_;
  std::vector<Widening> widenings_;
  std::vector<bool> is_temporary_;
  std::map<std::tuple<int, std::string_view, int>, Register> registers_;
  std::map<std::tuple<Source, std::uint64_t, int, const FunctionText*, Width>, Register> presets_;
  std::unordered_map<const Variable*, int> uses_;
};

} // namespace weft::machine
