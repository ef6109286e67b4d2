#include "ptx/lexer.hpp"

#include <magic_enum/magic_enum.hpp>

#include <bit>
#include <charconv>
#include <format>

namespace weft::machine {

int bits_of(Type type) {
  using enum Type;
  switch (type) {
  case pred:
  case b1: return 1;
  case u2:
  case s2: return 2;
  case u4:
  case s4: return 4;
  case b8:
  case u8:
  case s8:
  case e4m3:
  case e5m2: return 8;
  case b16:
  case u16:
  case s16:
  case f16:
  case bf16:
  case e4m3x2:
  case e5m2x2: return 16;
  case b64:
  case u64:
  case s64:
  case f64: return 64;
  case b128: return 128;
  default: return 32;
  }
}

namespace {

constexpr std::uint64_t most_variable_bytes = std::uint64_t{1} << 34;

std::optional<Space> space_named(std::string_view directive) {
  static const std::map<std::string_view, Space> spaces = {{".global", Space::global},   {".const", Space::constant},
                                                           {".shared", Space::shared},   {".local", Space::local},
                                                           {".param", Space::parameter}, {".reg", Space::registers}};
  const auto found = spaces.find(directive);
  return found != spaces.end() ? std::optional{found->second} : std::nullopt;
}

[[noreturn]] void unknown_directive(const Lexer& lexer, std::string_view directive) {
  lexer.fail(std::format("weft does not know the directive {}", directive));
}

/// Reads what stands before a variable's name.
Variable take_variable_type(Lexer& lexer) {
  const std::optional<Space> space = space_named(lexer.peek());
  if (!space)
    lexer.fail_expecting("a state space");
  lexer.take();
  Variable variable{.name = {}, .space = *space};
  std::uint64_t count = 1;
  bool describes_pointee = false;
  while (lexer.at_directive()) {
    const std::string_view directive = lexer.take();
    if (const auto type = magic_enum::enum_cast<Type>(directive.substr(1))) {
      variable.type = *type;
      variable.bytes = bytes_of(*type);
    } else if (directive == ".align") {
      const std::uint64_t alignment = lexer.take_integer();
      if (!std::has_single_bit(alignment) || alignment > 1U << 16)
        lexer.fail("an alignment must be a power of two, up to 65,536");
      variable.alignment = describes_pointee ? variable.alignment : alignment;
    } else if (directive == ".v2" || directive == ".v4") {
      count = directive[2] - '0';
    } else if (directive == ".attribute") {
      lexer.expect("(");
      lexer.expect(".managed");
      lexer.expect(")");
      variable.is_managed = true;
    } else if (directive == ".ptr" || (describes_pointee && space_named(directive))) {
      describes_pointee = true;
    } else {
      unknown_directive(lexer, directive);
    }
  }
  if (variable.bytes == 0)
    lexer.fail_expecting("a type");
  variable.bytes *= count;
  variable.alignment = std::max(variable.alignment, variable.bytes);
  return variable;
}

Relocation take_address(Lexer& lexer, std::uint64_t offset, int bytes) {
  const bool is_generic = lexer.take("generic");
  if (is_generic)
    lexer.expect("(");
  const std::string_view name = lexer.take_name();
  if (is_generic)
    lexer.expect(")");
  return {offset, name, lexer.peek() == "+" ? lexer.take_integer() : 0, 0, bytes};
}

void take_initial_value(Lexer& lexer, Variable& variable) {
  const Lexer::Nesting nesting{lexer};
  if (lexer.take("{")) {
    if (lexer.take("}")) // LLVM's, for a structure with no members
      return;
    do
      take_initial_value(lexer, variable);
    while (lexer.take(","));
    lexer.expect("}");
    return;
  }
  const int bytes = bytes_of(variable.type);
  const std::uint64_t offset = variable.initial.size();
  std::uint64_t bits = 0;
  if (lexer.at_name()) {
    variable.relocations.push_back(take_address(lexer, offset, std::min(bytes, 8)));
  } else if (const Operand constant = lexer.take_constant(); lexer.take("(")) { // a mask picks one byte of an address
    variable.relocations.push_back(take_address(lexer, offset, 1));
    variable.relocations.back().first_byte = std::countr_zero(constant.value) / 8 % 8;
    lexer.expect(")");
  } else {
    bits = literal_bits(constant, variable.type);
  }
  for (int byte = 0; byte < bytes; ++byte, bits >>= 8)
    variable.initial.push_back(static_cast<std::byte>(bits));
}

/// Reads what follows a variable's name: its lengths and its initial value.
void take_variable_shape(Lexer& lexer, Variable& variable) {
  bool has_length = true;
  while (lexer.take("[")) {
    const std::uint64_t length = lexer.peek() == "]" ? 0 : lexer.take_integer();
    has_length = has_length && length > 0;
    if (length > 0 && variable.bytes > most_variable_bytes / length)
      lexer.fail(std::format("{} is larger than 16 GiB", variable.name));
    variable.bytes *= length;
    lexer.expect("]");
  }
  if (lexer.take("="))
    take_initial_value(lexer, variable);
  if (!has_length)
    variable.bytes = variable.initial.size();
  if (variable.initial.size() > variable.bytes)
    lexer.fail(std::format("{} has more initial values than elements", variable.name));
}

std::vector<Variable> take_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.take("(") || lexer.take(")"))
    return parameters;
  do {
    Variable& parameter = parameters.emplace_back(take_variable_type(lexer));
    parameter.name = lexer.take_name();
    take_variable_shape(lexer, parameter);
  } while (lexer.take(","));
  lexer.expect(")");
  return parameters;
}

Triple take_triple(Lexer& lexer) {
  Triple triple{1, 1, 1};
  for (std::size_t axis = 0; axis == 0 || (axis < triple.size() && lexer.take(",")); ++axis)
    triple[axis] = static_cast<std::uint32_t>(lexer.take_integer());
  return triple;
}

void skip_statement(Lexer& lexer) {
  while (lexer.take() != ";") {
  }
}

FunctionText take_function(Lexer& lexer) {
  FunctionText function;
  function.is_kernel = lexer.take() == ".entry";
  if (!function.is_kernel)
    function.results = take_parameters(lexer);
  function.name = lexer.take_name();
  function.parameters = take_parameters(lexer);
  while (lexer.at_directive()) {
    const std::string_view directive = lexer.take();
    if (directive == ".maxntid")
      function.most_threads = take_triple(lexer);
    else if (directive == ".reqntid")
      function.required_threads = take_triple(lexer);
    else if (directive == ".reqnctapercluster")
      function.required_cluster = take_triple(lexer);
    else if (directive == ".minnctapersm" || directive == ".maxnreg" || directive == ".maxclusterrank")
      lexer.take_integer(); // they guide the assembler's choice of registers
    else if (directive == ".pragma")
      skip_statement(lexer);
    else if (directive != ".noreturn" && directive != ".explicitcluster")
      unknown_directive(lexer, directive);
  }
  function.body_line = lexer.line();
  if (!lexer.take(";"))
    function.body = lexer.take_braces();
  return function;
}

void take_target(Lexer& lexer, ModuleText& module) {
  do {
    const std::string_view name = lexer.take_name();
    module.is_for_debugging |= name == "debug";
    module.is_for_amd |= name.starts_with("gfx");
    module.has_wide_waves |= name == "gfx942";
    if (name.starts_with("sm_"))
      std::from_chars(name.data() + 3, name.data() + name.size(), module.architecture);
  } while (lexer.take(","));
}

void take_declaration(Lexer& lexer, ModuleText& module) {
  const bool is_external = lexer.take(".extern");
  while (lexer.take(".visible") || lexer.take(".weak") || lexer.take(".common")) {
  }
  if (lexer.peek() == ".entry" || lexer.peek() == ".func") {
    FunctionText function = take_function(lexer);
    if (FunctionText& known = module.functions[function.name]; known.body.empty())
      known = std::move(function);
    return;
  }
  if (!space_named(lexer.peek()))
    lexer.at_directive() ? unknown_directive(lexer, lexer.peek()) : lexer.fail_expecting("a directive");
  const Variable type = take_variable_type(lexer);
  do {
    Variable variable = type;
    variable.name = lexer.take_name();
    variable.is_external = is_external;
    take_variable_shape(lexer, variable);
    module.variables[variable.name] = variable;
  } while (lexer.take(","));
  lexer.expect(";");
}

class BodyParser {
public:
  explicit BodyParser(const FunctionText& function) : lexer_{function.body, function.body_line} {
    body_.scopes.emplace_back();
    for (const auto* const variables : {&function.results, &function.parameters})
      for (const Variable& variable : *variables)
        body_.scopes[0].variables[variable.name] = &variable;
  }

  Body parse() && {
    take_scope(0);
    return std::move(body_);
  }

private:
  void take_scope(int parent) {
    const Lexer::Nesting nesting{lexer_};
    const auto scope = static_cast<int>(body_.scopes.size());
    body_.scopes.push_back({.parent = parent});
    for (lexer_.expect("{"); !lexer_.take("}");) {
      if (lexer_.peek() == "{")
        take_scope(scope);
      else if (lexer_.take(".loc"))
        take_location();
      else if (lexer_.peek() == ".pragma" || lexer_.peek() == ";")
        skip_statement(lexer_);
      else if (lexer_.at_directive())
        take_variables(scope);
      else
        take_statement(scope);
    }
  }

  using Position = std::array<std::uint64_t, 3>; // file, line and column

  Position take_position() { return {lexer_.take_integer(), lexer_.take_integer(), lexer_.take_integer()}; }

  /// `inlined_at` names a position, and means the latest location that had it.
  void take_location() {
    const Position position = take_position();
    const Location* inlined_at = nullptr;
    while (lexer_.take(","))
      if (lexer_.take("inlined_at")) {
        const Position outer = take_position();
        inlined_at = latest_.contains(outer) ? latest_[outer] : add_location(outer, nullptr);
      } else {
        lexer_.expect("function_name");
        take_operand();
      }
    // When LLVM comes back to a position after line 0, it leaves out where that is inlined.
    if (std::exchange(is_after_line_zero_, position[1] == 0) && inlined_at == nullptr && latest_.contains(position) &&
        latest_[position] == location_)
      return;
    const Location* const location = add_location(position, inlined_at);
    if (location->line != 0) // line 0 stands for code of several lines, and the one before is the best guess
      location_ = location;
  }

  const Location* add_location(const Position& position, const Location* inlined_at) {
    body_.locations.push_back({static_cast<int>(position[0]), static_cast<int>(position[1]), inlined_at});
    return latest_[position] = &body_.locations.back();
  }

  void take_variables(int scope) {
    if (!space_named(lexer_.peek()))
      unknown_directive(lexer_, lexer_.peek());
    const Variable type = take_variable_type(lexer_);
    do {
      const std::string_view name = lexer_.take_name();
      if (type.space == Space::registers && lexer_.take("<")) {
        body_.scopes[scope].register_families[name] = {type.type, type.elements(), lexer_.take_integer()};
        lexer_.expect(">");
        continue;
      }
      Variable& variable = body_.variables.emplace_back(type);
      variable.name = name;
      take_variable_shape(lexer_, variable);
      body_.scopes[scope].variables[name] = &variable;
    } while (lexer_.take(","));
    lexer_.expect(";");
  }

  void take_label(int scope, std::string_view name) {
    if (lexer_.take(".branchtargets")) {
      do
        body_.scopes[scope].branch_tables[name].push_back(lexer_.take_name());
      while (lexer_.take(","));
    } else if (lexer_.take(".callprototype") || lexer_.take(".calltargets")) {
      skip_statement(lexer_); // a call is checked against the function that it reaches
    } else {
      body_.scopes[scope].labels[name] = body_.statements.size();
    }
  }

  void take_statement(int scope) {
    Statement statement;
    statement.scope = scope;
    statement.line = lexer_.line();
    statement.location = location_;
    if (lexer_.take("@"))
      statement.guard =
          Operand{.kind = Operand::Kind::name, .is_negated = lexer_.take("!"), .name = lexer_.take_name()};
    statement.opcode = lexer_.take_name();
    if (lexer_.take(":"))
      return take_label(scope, statement.opcode);
    while (lexer_.at_directive())
      statement.modifiers.push_back(lexer_.take().substr(1));
    if (!lexer_.take(";")) {
      do
        statement.operands.push_back(
            statement.opcode == "call" && lexer_.take("(") ? take_items(Operand::Kind::list, ")") : take_operand());
      while (lexer_.take(","));
      lexer_.expect(";");
    }
    body_.statements.push_back(std::move(statement));
  }

  Operand take_items(Operand::Kind kind, std::string_view closing) {
    Operand operand{.kind = kind};
    if (lexer_.take(closing))
      return operand;
    do
      operand.items.push_back(take_operand());
    while (lexer_.take(","));
    lexer_.expect(closing);
    return operand;
  }

  Operand take_single_operand() {
    if (lexer_.take("["))
      return take_items(Operand::Kind::address, "]");
    if (lexer_.take("{"))
      return take_items(Operand::Kind::list, "}");
    Lexer ahead = lexer_;
    const bool is_negated = ahead.take("!") || ahead.take("-");
    if (!ahead.at_name() || ahead.peek() == "WARP_SZ")
      return lexer_.take_constant();
    if (is_negated)
      lexer_.take();
    Operand operand{.kind = Operand::Kind::name, .is_negated = is_negated, .name = lexer_.take()};
    if (lexer_.at_directive())
      operand.suffix = lexer_.take().substr(1);
    if (lexer_.peek() == "+" || lexer_.peek() == "-")
      operand.value = lexer_.take_integer();
    return operand;
  }

  Operand take_operand() {
    const Lexer::Nesting nesting{lexer_};
    Operand operand = take_single_operand();
    if (lexer_.take("|"))
      return {.kind = Operand::Kind::pair, .items = {std::move(operand), take_single_operand()}};
    return operand;
  }

  Lexer lexer_;
  Body body_;
  const Location* location_ = nullptr;
  bool is_after_line_zero_ = false;
  std::map<Position, const Location*> latest_;
};

} // namespace

std::uint64_t literal_bits(const Operand& literal, Type type) {
  if (literal.kind == Operand::Kind::float64 && bits_of(type) == 32)
    return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  if (literal.kind == Operand::Kind::float32 && type == Type::f64)
    return std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(static_cast<std::uint32_t>(literal.value))});
  return literal.value;
}

ModuleText parse_module(std::string text) {
  ModuleText module;
  module.text = std::make_unique<const std::string>(std::move(text));
  Lexer lexer{*module.text, 1};
  lexer.expect(".version");
  lexer.take_constant();
  while (!lexer.at_end()) {
    if (lexer.take(".target")) {
      take_target(lexer, module);
    } else if (lexer.take(".address_size")) {
      lexer.expect("64");
    } else if (lexer.take(".file")) {
      const auto number = static_cast<int>(lexer.take_integer());
      module.files[number] = lexer.take_string();
      while (lexer.take(",")) // its time and size
        lexer.take_integer();
    } else if (lexer.take(".section")) {
      lexer.take();
      lexer.take_braces();
    } else if (lexer.peek() == ".pragma") {
      skip_statement(lexer);
    } else {
      take_declaration(lexer, module);
    }
  }
  return module;
}

Body parse_body(const FunctionText& function) { return BodyParser{function}.parse(); }

} // namespace weft::machine
