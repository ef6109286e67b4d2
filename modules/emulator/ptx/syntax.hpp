// PTX as a tree. A module's functions stay text until a launch needs them, since a program runs few of those it has.
#pragma once
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace weft::machine {

/// Device code is damaged, or has something that the machine does not know.
struct CodeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The enumerators are PTX's own spellings.
enum class Type : std::uint8_t {
  // clang-format off
  pred, b1, b8, b16, b32, b64, b128,
  u4, u2, u8, u16, u32, u64, u16x2,
  s4, s2, s8, s16, s32, s64, s16x2,
  f16, f16x2, bf16, bf16x2, tf32, f32, f64, e4m3, e5m2, e4m3x2, e5m2x2
  // clang-format on
};

[[nodiscard]] int bits_of(Type type);
[[nodiscard]] inline int bytes_of(Type type) { return (bits_of(type) + 7) / 8; }
[[nodiscard]] constexpr bool is_signed(Type type) { return type >= Type::s4 && type <= Type::s16x2; }
[[nodiscard]] constexpr bool is_floating(Type type) { return type >= Type::f16; }

enum class Space : std::uint8_t { generic, global, constant, shared, local, parameter, registers };

struct Operand {
  enum class Kind : std::uint8_t { name, integer, float32, float64, address, list, pair };

  Kind kind = Kind::integer;
  bool is_negated = false;
  std::string_view name = {};
  std::string_view suffix = {};    ///< As the x of `%tid.x`.
  std::uint64_t value = 0;         ///< A literal's bits, or what is added to a name.
  std::vector<Operand> items = {}; ///< Within brackets or braces, or on both sides of a bar.
};

/// Returns a literal as a value of the type has it.
[[nodiscard]] std::uint64_t literal_bits(const Operand& literal, Type type);

/// A part of an initial value that is the address of a variable or a function.
struct Relocation {
  std::uint64_t offset;
  std::string_view name;
  std::uint64_t addend;
  int first_byte, bytes; ///< The bytes of the address that go there.
};

/// weft_to_ptx adds this to the name of a shared array, and then its lengths with a `$` between them.
inline constexpr std::string_view shape_mark = "$shape$";

struct Variable {
  std::string_view name;
  Space space = Space::global;
  Type type = Type::b8;
  std::uint64_t bytes = 0;
  std::uint64_t alignment = 1;
  bool is_external = false; ///< In shared memory, this is the dynamic part.
  bool is_managed = false;
  std::vector<std::byte> initial = {}; ///< Zeros follow.
  std::vector<Relocation> relocations = {};

  [[nodiscard]] int elements() const { return static_cast<int>(bytes / bytes_of(type)); }
};

/// A line of the source, within the line into which its function was inlined.
struct Location {
  int file = 0, line = 0;
  const Location* inlined_at = nullptr;
};

struct Statement {
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  std::optional<Operand> guard;
  int scope = 0;
  int line = 0; ///< In the PTX.
  const Location* location = nullptr;
};

/// What a pair of braces declares. Inline assembly uses the same names in many of them.
struct Scope {
  struct Family {
    Type type;
    int elements; ///< Of each, which may be a vector.
    std::uint64_t count;
  };

  int parent = -1;
  std::unordered_map<std::string_view, const Variable*> variables = {};
  std::unordered_map<std::string_view, Family> register_families = {}; ///< As `%r<8>`.
  std::unordered_map<std::string_view, std::size_t> labels = {};       ///< Each before the statement of this index.
  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_tables = {};
};

struct Body {
  std::vector<Statement> statements;
  std::vector<Scope> scopes;
  std::deque<Variable> variables;
  std::deque<Location> locations;
};

using Triple = std::array<std::uint32_t, 3>;

struct FunctionText {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  std::optional<Triple> most_threads, required_threads, required_cluster;
  std::string_view body; ///< Empty if it is only declared.
  int body_line = 0;
};

struct ModuleText {
  std::unique_ptr<const std::string> text; ///< Every name points into it.
  int architecture = 0;
  bool is_for_amd = false;       ///< Its lanes run in lock step.
  bool has_wide_waves = false;   ///< Of 64 lanes.
  bool is_for_debugging = false; ///< Nothing in it is inlined.
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, FunctionText> functions;
  std::map<int, std::string> files;
};

/// Both throw `CodeError`, with the line.
[[nodiscard]] ModuleText parse_module(std::string text);
[[nodiscard]] Body parse_body(const FunctionText& function);

} // namespace weft::machine
