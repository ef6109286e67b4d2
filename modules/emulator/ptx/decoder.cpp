#include "ptx/decoder.hpp"

#include "isa/isa.hpp"
#include "ptx/passes.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <utility>

namespace weft::machine {
namespace {

constexpr std::uint64_t most_local_bytes = 512 << 10, most_parameter_bytes = 32764;
constexpr std::string_view element_names = "xyzwrgba";

/// Returns the first result of `look` from a scope outwards, or an empty one.
template <class Look>
auto search_scopes(const Body& body, int scope, Look look) {
  decltype(look(body.scopes[0], 0)) found{};
  for (; scope >= 0 && !found; scope = body.scopes[scope].parent)
    found = look(body.scopes[scope], scope);
  return found;
}

template <class Map>
const typename Map::mapped_type* find_in(const Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? &found->second : nullptr;
}

std::string_view name_of(const Statement& statement) {
  constexpr std::string_view telling[] = {"async", "bulk",   "tensor",    "reduce",   "mma_async",
                                          "init",  "arrive", "expect_tx", "try_wait", "test_wait",
                                          "load",  "store",  "replace",   "subscript"};
  std::string_view name = statement.opcode;
  for (const std::string_view modifier : statement.modifiers) {
    if (modifier.data() != name.data() + name.size() + 1 || std::ranges::find(telling, modifier) == std::end(telling))
      break;
    name = {name.data(), name.size() + 1 + modifier.size()};
  }
  return name;
}

} // namespace

Width width_of(Type type) {
  return type == Type::pred ? Width::predicate : bits_of(type) > 32 ? Width::wide : Width::word;
}

Decoder::Decoder(const ModuleText& module, Function& function) : module_{module}, function_{function} {}

void Decoder::decode() {
  for (const auto* const variables : {&function_.text->results, &function_.text->parameters})
    for (const Variable& variable : *variables)
      use(variable);

  std::vector<std::uint32_t> starts;
  for (Statement& statement : function_.body.statements) {
    statement_ = &statement;
    spell_out_vectors(statement);
    starts.push_back(static_cast<std::uint32_t>(function_.code.size()));
    try {
      decode_statement();
    } catch (const CodeError& error) {
      function_.code.resize(starts.back());
      emit_failure(error);
    }
  }
  if (function_.text->body.empty())
    function_.code.push_back(device_library_function(function_));
  starts.push_back(static_cast<std::uint32_t>(function_.code.size()));
  function_.code.emplace_back().flow = function_.text->is_kernel ? Flow::exit : Flow::leave;

  move_targets(function_, starts);
  function_.register_count = static_cast<std::uint32_t>(is_temporary_.size());
}

/// A register that is a vector stands for the list of its elements.
void Decoder::spell_out_vectors(Statement& statement) const {
  for (Operand& operand : statement.operands) {
    const auto declared =
        operand.kind == Operand::Kind::name && operand.suffix.empty() ? find_register(operand.name) : std::nullopt;
    if (!declared || declared->elements == 1)
      continue;
    Operand list{.kind = Operand::Kind::list};
    for (int index = 0; index < std::min(declared->elements, 4); ++index)
      list.items.emplace_back(operand).suffix = element_names.substr(index, 1);
    operand = std::move(list);
  }
}

Register Decoder::element_of(const Operand& operand, const Declared& declared) {
  const std::size_t found = operand.suffix.size() == 1 ? element_names.find(operand.suffix) : std::string_view::npos;
  require(declared.elements == 1 ? operand.suffix.empty()
                                 : found != std::string_view::npos && std::cmp_less(found % 4, declared.elements),
          "an operand has the wrong form");
  return named_register(operand.name, declared, declared.elements == 1 ? 0 : static_cast<int>(found % 4));
}

void Decoder::decode_statement() {
  modifiers_ = statement_->modifiers;
  next_operand_ = 0;
  widenings_.clear();
  guard_.reset();
  if (const std::optional<Operand>& guard = statement_->guard) {
    Register predicate = input({.kind = Operand::Kind::name, .name = guard->name}, Type::pred);
    const bool has_two_results = has_operand() && peek().kind == Operand::Kind::pair;
    if (has_two_results) // the first of them may be the guard
      predicate = compute(copier(Width::predicate), Width::predicate, {predicate}, Spread::by_bit);
    guard_ = predicate;
  }
  const auto* const decode_opcode = find_in(opcodes(), opcode());
  require(decode_opcode != nullptr);
  (*decode_opcode)(*this);
  if (!modifiers_.empty())
    refuse(std::format("the modifier .{} is unknown there", modifiers_.front()));
  require(!has_operand(), "it has too many operands");
  for (const Widening& widening : widenings_)
    emit(widener(widening.type), {widening.to}, {widening.from}, Spread::by_bit);
}

void Decoder::emit_failure(const CodeError& error) {
  std::string problem{opcode()};
  for (const std::string_view modifier : statement_->modifiers)
    problem += std::format(".{}", modifier);
  if (*error.what() != '\0')
    problem += std::format(" ({})", error.what());
  emit(fail_by_name, {}, {}).text = function_.problems.emplace_back(std::move(problem));
}

void Decoder::refuse(std::string_view why) { throw CodeError{std::string{why}}; }

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers_, modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end())
    return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::take_next() {
  require(!modifiers_.empty());
  const std::string_view first = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
  return first;
}

std::optional<int> Decoder::take_any(std::initializer_list<std::string_view> modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end())
    return std::nullopt;
  const auto index = static_cast<int>(std::ranges::find(modifiers, *found) - modifiers.begin());
  modifiers_.erase(found);
  return index;
}

int Decoder::take_one(std::initializer_list<std::string_view> modifiers) {
  const std::optional<int> index = take_any(modifiers);
  require(index.has_value());
  return *index;
}

std::optional<std::string_view> Decoder::take_numbered(std::string_view start) {
  for (const std::string_view modifier : modifiers_)
    if (modifier.starts_with(start) && modifier.find_first_of("0123456789", start.size()) == start.size() &&
        take(modifier))
      return modifier.substr(start.size());
  return std::nullopt;
}

Type Decoder::take_type(std::initializer_list<Type> allowed) {
  const std::optional<Type> type = take_named<Type>();
  require(type && (allowed.size() == 0 || std::ranges::find(allowed, *type) != allowed.end()),
          "its type is unknown there");
  return *type;
}

const Operand& Decoder::peek() const {
  require(has_operand(), "it has too few operands");
  return statement_->operands[next_operand_];
}

const Operand& Decoder::operand() {
  const Operand& next = peek();
  ++next_operand_;
  return next;
}

std::uint64_t Decoder::integer() {
  require(peek().kind == Operand::Kind::integer, "an operand must be a constant");
  return operand().value;
}

std::optional<Decoder::Declared> Decoder::find_register(std::string_view name) const {
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  return search_scopes(
      function_.body, statement_->scope, [&](const Scope& scope, int index) -> std::optional<Declared> {
        if (const auto* const variable = find_in(scope.variables, name);
            variable && (*variable)->space == Space::registers)
          return Declared{index, (*variable)->type, (*variable)->elements()};
        for (std::size_t split = digits; split < name.size(); ++split) // a family's own name may end in digits
          if (const Scope::Family* const family = find_in(scope.register_families, name.substr(0, split))) {
            std::uint64_t number = family->count;
            std::from_chars(name.data() + split, name.data() + name.size(), number);
            if (number < family->count)
              return Declared{index, family->type, family->elements};
          }
        return std::nullopt;
      });
}

const Variable* Decoder::find_variable(std::string_view name) const {
  const auto* const own = search_scopes(function_.body, statement_->scope,
                                        [&](const Scope& scope, int) { return find_in(scope.variables, name); });
  return own != nullptr ? *own : find_in(module_.variables, name);
}

std::optional<Type> Decoder::declared_type(const Operand& operand) const {
  const auto declared = operand.kind == Operand::Kind::name ? find_register(operand.name) : std::nullopt;
  return declared ? std::optional{declared->type} : std::nullopt;
}

bool Decoder::is_function(const Operand& operand) const { return module_.functions.contains(operand.name); }

Register Decoder::new_register(Width width, bool is_temporary) {
  is_temporary_.push_back(is_temporary);
  return {.id = static_cast<std::uint32_t>(is_temporary_.size() - 1), .width = width};
}

Register Decoder::temporary(Width width) { return new_register(width, true); }

Register Decoder::named_register(std::string_view name, const Declared& declared, int half) {
  const auto [entry, is_new] = registers_.try_emplace({declared.scope, name, half});
  if (is_new)
    entry->second = new_register(width_of(declared.type), false);
  return entry->second;
}

Register Decoder::preset(Preset preset, Width width) {
  const auto [entry, is_new] =
      presets_.try_emplace({preset.source, preset.value, preset.variable, preset.function, width});
  if (is_new) {
    entry->second = preset.target = new_register(width, false);
    function_.presets.push_back(preset);
  }
  return entry->second;
}

Register Decoder::constant(std::uint64_t bits, Width width) {
  return preset({{}, Source::constant, width == Width::word ? static_cast<std::uint32_t>(bits) : bits}, width);
}

Register Decoder::carry() {
  if (!carry_)
    carry_ = new_register(Width::word, false);
  return *carry_;
}

int Decoder::use(const Variable& variable) {
  if (const auto found = uses_.find(&variable); found != uses_.end())
    return found->second;
  const auto place = [&](std::uint32_t& used, std::uint64_t limit, std::string_view what) {
    const std::uint64_t offset = round_up(used, variable.alignment);
    require(offset + variable.bytes <= limit, std::format("a function has over {} bytes of {}", limit, what));
    used = static_cast<std::uint32_t>(offset + variable.bytes);
    return static_cast<std::uint32_t>(offset);
  };
  require(variable.space != Space::registers, "a register is passed to a function");
  Function::Use use{&variable, variable.space, 0};
  if (function_.text->is_kernel && function_.variables.size() < function_.text->parameters.size())
    use = {&variable, Space::parameter, place(function_.parameter_bytes, most_parameter_bytes, "parameters")};
  else if (variable.space == Space::local || variable.space == Space::parameter)
    use = {&variable, Space::local, place(function_.local_bytes, most_local_bytes, "local memory")};
  else if (variable.space != Space::shared)
    require(!variable.is_external && find_in(module_.variables, variable.name) == &variable,
            std::format("{} is not defined in this module", variable.name));
  function_.variables.push_back(use);
  return uses_[&variable] = static_cast<int>(function_.variables.size() - 1);
}

int Decoder::variable(const Operand& operand) {
  const Variable* const found = find_variable(operand.name);
  require(found != nullptr, std::format("{} is not declared", operand.name));
  return use(*found);
}

Register Decoder::special_register(const Operand& operand, Width width) {
  const std::string_view name = operand.name.substr(1);
  if (const Handler read_clock = clock_reader(name, width))
    return compute(read_clock, width, {});
  const std::optional<Source> source = magic_enum::enum_cast<Source>(name);
  const std::size_t axis = operand.suffix.empty() ? 0 : std::string_view{"xyz"}.find(operand.suffix);
  require(source > Source::function && axis < 3, std::format("{} is unknown", operand.name));
  function_.traits.uses_reserved_shared_memory |= source >= Source::reserved_smem_offset_begin;
  return preset({{}, *source, axis}, width);
}

Register Decoder::input(const Operand& operand, Type type) {
  const Width width = width_of(type);
  if (operand.kind == Operand::Kind::list && operand.items.size() == 1)
    return input(operand.items[0], type);
  require(operand.kind <= Operand::Kind::float64, "an operand has the wrong form");
  if (operand.kind != Operand::Kind::name)
    return constant(literal_bits(operand, type), width);

  const std::optional<Declared> declared = find_register(operand.name);
  if (!declared) {
    require(!operand.is_negated, "an operand has the wrong form");
    if (is_function(operand))
      return preset({{}, Source::function, 0, -1, &module_.functions.at(operand.name)}, width);
    if (operand.name.starts_with('%') && find_variable(operand.name) == nullptr)
      return special_register(operand, width);
    return preset({{}, Source::variable, operand.value, variable(operand)}, width);
  }
  const Register named = element_of(operand, *declared);
  require(operand.value == 0 && (!operand.is_negated || type == Type::pred), "an operand has the wrong form");
  if (operand.is_negated && named.width == width)
    return compute(predicate_negator(), width, {named}, Spread::by_bit);
  if (named.width == Width::wide && width == Width::word)
    return compute(narrower(), width, {named}, Spread::by_bit);
  require(named.width == width, std::format("{} has another type", operand.name));
  return named;
}

Register Decoder::output(const Operand& operand, Type type) {
  const Width width = width_of(type);
  if (operand.kind == Operand::Kind::list && operand.items.size() == 1)
    return output(operand.items[0], type);
  if (operand.name == "_")
    return temporary(width);
  require(declared_type(operand) && operand.value == 0 && !operand.is_negated, "its result must go to a register");
  const Register named = element_of(operand, *find_register(operand.name));
  if (named.width == Width::wide && width == Width::word)
    return widenings_.emplace_back(named, temporary(width), type).from;
  require(named.width == width, std::format("{} has another type", operand.name));
  return named;
}

std::vector<Register> Decoder::list(Type type, Register (Decoder::*one)(const Operand&, Type)) {
  const Operand& whole = operand();
  std::vector<Register> registers;
  for (const Operand& item : whole.kind == Operand::Kind::list ? std::span{whole.items} : std::span{&whole, 1}) {
    registers.push_back((this->*one)(item, type));
    if (type == Type::b128) {
      require(declared_type(item) == Type::b128, "an operand must be a register of 128 bits");
      registers.push_back(named_register(item.name, *find_register(item.name), 1));
    }
  }
  require(!registers.empty(), "a list is empty");
  return registers;
}

std::vector<Register> Decoder::inputs(Type type) { return list(type, &Decoder::input); }
std::vector<Register> Decoder::outputs(Type type) { return list(type, &Decoder::output); }

Register Decoder::address(const Operand& operand, MemoryAccess& access) {
  require(operand.kind == Operand::Kind::address && !operand.items.empty(), "an operand must be an address");
  Operand base = operand.items[0];
  access.offset = static_cast<std::int64_t>(std::exchange(base.value, 0));
  const std::optional<Type> type = declared_type(base);
  if (base.kind == Operand::Kind::name && !type) {
    const Space space = function_.variables[variable(base)].space;
    if (access.space == Space::parameter || access.space == Space::generic)
      access.space = space;
  } else if (access.space == Space::parameter && !function_.text->is_kernel) {
    access.space = Space::local;
  }
  access.has_wide_address = type ? width_of(*type) == Width::wide : access.space != Space::shared;
  return input(base, access.has_wide_address ? Type::b64 : Type::b32);
}

std::uint32_t Decoder::label(std::string_view name) const {
  const auto* const found = search_scopes(function_.body, statement_->scope,
                                          [&](const Scope& scope, int) { return find_in(scope.labels, name); });
  require(found != nullptr, std::format("there is no label {}", name));
  return static_cast<std::uint32_t>(*found);
}

std::vector<std::uint32_t> Decoder::branch_table(std::string_view name) const {
  const auto* const found = search_scopes(function_.body, statement_->scope,
                                          [&](const Scope& scope, int) { return find_in(scope.branch_tables, name); });
  require(found != nullptr, std::format("there is no table {}", name));
  std::vector<std::uint32_t> targets;
  for (const std::string_view target : *found)
    targets.push_back(label(target));
  return targets;
}

Instruction& Decoder::emit(Handler handler, std::vector<Register> outputs, std::vector<Register> inputs,
                           Spread spread) {
  Instruction& instruction = function_.code.emplace_back();
  instruction.execute = handler;
  instruction.outputs = std::move(outputs);
  instruction.inputs = std::move(inputs);
  instruction.spread = spread;
  instruction.name = name_of(*statement_);
  instruction.line = statement_->line;
  instruction.location = statement_->location;
  if (guard_) {
    instruction.is_guarded = true;
    instruction.guard = *guard_;
    instruction.guard_flip = statement_->guard->is_negated ? all_lanes : 0;
  }
  return instruction;
}

Instruction& Decoder::emit_plain(Handler handler, Type output_type, std::initializer_list<Type> input_types,
                                 Spread spread) {
  const Register result = output(output_type);
  std::vector<Register> arguments;
  for (const Type type : input_types)
    arguments.push_back(input(type));
  Instruction& instruction = emit(handler, {result}, std::move(arguments), spread);
  instruction.modes.type = output_type;
  return instruction;
}

Register Decoder::compute(Handler handler, Width width, std::vector<Register> inputs, Spread spread) {
  return emit(handler, {temporary(width)}, std::move(inputs), spread).outputs[0];
}

} // namespace weft::machine
