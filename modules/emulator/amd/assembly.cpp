#include "amd/assembly.hpp"

#include "amd/buffers.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

namespace weft::machine {
namespace {

using ir::Value;
using Words = std::vector<std::string>;

struct Unknown {};

/// Returns the words of each statement. LLVM prints a line's end as `\0A`, and a tab as `\09`.
std::vector<Words> statements_of(std::string code) {
  ir::replace_all(code, "\\0A", "\n");
  ir::replace_all(code, "\\09", " ");
  std::ranges::replace(code, ',', ' ');
  std::vector<Words> statements;
  for (const auto line : std::views::split(code, '\n')) {
    Words words;
    for (const auto word : std::views::split(std::ranges::subrange{line.begin(), std::ranges::find(line, ';')}, ' '))
      if (!word.empty())
        words.emplace_back(word.begin(), word.end());
    if (!words.empty())
      statements.push_back(std::move(words));
  }
  return statements;
}

int bytes_moved_by(std::string_view opcode) {
  static const std::map<std::string_view, int> sizes{
      {"byte", 1}, {"ubyte", 1}, {"sbyte", 1}, {"short", 2},   {"ushort", 2},   {"sshort", 2},  {"dword", 4},
      {"b32", 4},  {"b64", 8},   {"b128", 16}, {"dwordx2", 8}, {"dwordx3", 12}, {"dwordx4", 16}};
  const auto found = sizes.find(opcode.substr(opcode.rfind('_') + 1));
  return found != sizes.end() ? found->second : throw Unknown{};
}

class Translator {
public:
  /// `operands` are the outputs and then the inputs.
  Translator(ir::Body& body, std::vector<Value>& operands, const AmdTarget& target)
      : body_{body}, operands_{operands}, target_{target} {}

  void translate(const Words& words) {
    const std::string& opcode = words[0];
    if (opcode == "s_nop" || opcode == "s_setprio" || opcode == "s_sleep")
      return;
    if (opcode.starts_with("s_waitcnt"))
      wait(words);
    else if (opcode == "s_barrier")
      body_.assemble("barrier.sync 0;", 0, {});
    else if (opcode == "v_cmpx_le_u32" && words.at(1) == "exec")
      guard_ = body_.compute("icmp ule i32 {}, {}", word(words.at(2)), word(words.at(3)));
    else if (opcode == "s_mov_b64" && words.at(1) == "exec" && guard_ != "true")
      guard_ = "true";
    else if (opcode == "s_mov_b32" && words.at(1) == "m0")
      lds_address_ = word(words.at(2));
    else if ((opcode == "v_mov_b32" || opcode == "v_mov_b32_e32") && words.size() == 3)
      give(words[1], {word(words[2])}, "b32");
    else if (opcode.starts_with("buffer_load_") || opcode.starts_with("buffer_store_"))
      access_buffer(words);
    else
      access_memory(words);
  }

  /// The machine keeps neither register from one piece of assembly to the next.
  void finish() const {
    if (guard_ != "true" || !lds_address_.empty())
      throw Unknown{};
  }

private:
  Value& operand(const std::string& text) {
    return text.starts_with('$') ? operands_.at(std::stoul(text.substr(1))) : throw Unknown{};
  }
  std::string word(const std::string& text) {
    return text.starts_with('$') ? body_.to_words(operand(text))[0] : std::to_string(std::stoul(text, nullptr, 0));
  }

  void give(const std::string& text, Words words, std::string_view opcode) {
    if (const int bytes = bytes_moved_by(opcode);
        bytes < 4 && (opcode.ends_with("sbyte") || opcode.ends_with("sshort")))
      words[0] =
          body_.compute("sext i{} {} to i32", 8 * bytes, body_.compute("trunc i32 {} to i{}", words[0], 8 * bytes));
    Value& output = operand(text);
    words.resize(ir::words_in(output.type), "0");
    std::span<const std::string> rest = words;
    output.name = body_.compute("select i1 {0}, {1} {2}, {1} {3}", guard_, output.type,
                                body_.from_words(output.type, rest), output.name);
  }

  /// It names counters, as in `vmcnt(0)`, or has all of them in one number.
  void wait(const Words& words) {
    for (const std::string& counter : words | std::views::drop(words[0] == "s_waitcnt" ? 1 : 0)) {
      const std::size_t open = counter.find('(') + 1;
      const std::string count = counter.substr(open, counter.find(')') - open);
      if (counter.starts_with("vmcnt"))
        await(body_, word(count), target_);
      else if (!ir::contains(counter, "cnt") || counter.starts_with("s_waitcnt("))
        await_counters(body_, word(count), target_);
    }
  }

  /// As in `buffer_load_dword DATA, OFFSET, RESOURCE, SCALAR_OFFSET offen offset:4`. A load to LDS has no data.
  void access_buffer(const Words& words) {
    const bool is_to_lds = std::ranges::count(words, "lds") != 0;
    const std::size_t first = is_to_lds ? 1 : 2;
    if (words.at(first + 3) != "offen" || (is_to_lds && (lds_address_.empty() || bytes_moved_by(words[0]) != 4)))
      throw Unknown{};
    const std::string offset = offset_in(words);
    Buffer buffer{body_, operand(words[first + 1]), body_.compute("add i32 {}, {}", word(words[first]), offset),
                  word(words[first + 2]), guard_};
    if (is_to_lds)
      buffer.load_to_lds(body_.compute("add i32 {}, {}", std::exchange(lds_address_, ""), offset));
    else if (words[0].starts_with("buffer_load"))
      give(words[1], buffer.load(bytes_moved_by(words[0])), words[0]);
    else
      buffer.store(body_.to_words(operand(words[1])), bytes_moved_by(words[0]));
    count(body_, target_);
  }

  /// One that passes the caches by is atomic, and so is one of LDS: that is why rocPRIM spells them out.
  void access_memory(const Words& words) {
    const std::string& opcode = words[0];
    const auto is_among = [&](std::initializer_list<std::string_view> starts) {
      return std::ranges::any_of(starts, [&](std::string_view start) { return opcode.starts_with(start); });
    };
    const bool loads = is_among({"flat_load_", "global_load_", "ds_read_b", "ds_load_b"});
    const int bytes = bytes_moved_by(opcode);
    if ((!loads && !is_among({"flat_store_", "global_store_", "ds_write_b", "ds_store_b"})) || bytes == 12 ||
        (is_among({"global"}) && words.at(3) != "off"))
      throw Unknown{};
    const Value& pointer = operand(words.at(loads ? 2 : 1));
    const std::string start = body_.compute("{} {} {} to i64",
                                            pointer.type.starts_with("ptr") ? "ptrtoint"
                                            : pointer.type == "i64"         ? "bitcast"
                                                                            : "zext",
                                            pointer.type, pointer.name);
    const std::string address =
        body_.compute("add i64 {}, {}", start, body_.compute("sext i32 {} to i64", offset_in(words)));
    const bool is_atomic =
        is_among({"ds"}) || std::ranges::find_first_of(words, std::array{"sc0", "sc1", "glc"}) != words.end();
    const std::string modifiers =
        std::format("{}{}.{}", is_atomic ? ".relaxed.gpu" : "", is_among({"ds"}) ? ".shared" : "", ptx_type(bytes));
    const int length = words_of(bytes);
    std::vector<std::pair<char, Value>> inputs{{'b', {"i1", guard_}}, {'l', {"i64", address}}};
    if (loads) {
      const std::string code =
          std::format("@${} ld{} {{{}}}, [${}];", length, modifiers, ir::placeholders(0, length), length + 1);
      give(words[1], body_.assemble(code, length, inputs), opcode);
    } else {
      for (const std::string& value : body_.to_words(operand(words.at(2))))
        inputs.emplace_back('r', Value{"i32", value});
      body_.assemble(std::format("@$0 st{} [$1], {{{}}};", modifiers, ir::placeholders(2, length)), 0, inputs);
    }
    count(body_, target_);
  }

  std::string offset_in(const Words& words) {
    const auto found = std::ranges::find_if(words, [](const std::string& text) { return text.starts_with("offset:"); });
    return found != words.end() ? word(found->substr(7)) : "0";
  }

  ir::Body& body_;
  std::vector<Value>& operands_;
  const AmdTarget& target_;
  std::string guard_ = "true", lds_address_;
};

} // namespace

std::string stand_in_for_assembly(std::string& call, const std::string& name, const AmdTarget& target) {
  const std::size_t keyword = call.find(" asm ");
  const std::size_t code_start = call.find('"', keyword) + 1;
  const std::size_t code_end = call.find('"', code_start);
  const std::size_t open = call.find("\"(", code_end + 1) + 1;
  const std::size_t after_call = call.find("call ") + 5;
  const std::string result_type = ir::type_in(std::string_view{call}.substr(after_call, keyword - after_call));

  std::vector<Value> parameters;
  for (const std::string& argument : ir::split_list(ir::within_brackets(call, open)))
    parameters.push_back({ir::type_in(argument), std::format("%p{}", parameters.size())});
  std::vector<Value> operands;
  for (const std::string& type : ir::members_of(result_type))
    operands.push_back({type, "undef"});
  const std::size_t outputs = operands.size();
  const Words constraints = ir::split_list(call.substr(code_end + 4, open - code_end - 5));
  for (std::size_t input = 0; input < parameters.size(); ++input) {
    if (const std::string& constraint = constraints.at(outputs + input); std::isdigit(constraint[0]) != 0)
      if (Value& tied = operands.at(std::stoul(constraint)); tied.type == parameters[input].type)
        tied = parameters[input];
    operands.push_back(parameters[input]);
  }

  ir::Body body;
  Translator translator{body, operands, target};
  const std::vector<Words> statements = statements_of(call.substr(code_start, code_end - code_start));
  std::string opcode;
  const auto refuse = [&] {
    std::ranges::replace_if(opcode, [](char letter) { return std::isalnum(letter) == 0; }, '_');
    body.assemble(std::format("amd.assembly.op_{};", opcode), 0, {});
  };
  try {
    for (const Words& words : statements) {
      opcode = words[0];
      translator.translate(words);
    }
    translator.finish();
  } catch (const Unknown&) {
    refuse();
  } catch (const std::logic_error&) { // an operand is missing, or is no number
    refuse();
  }

  Words results;
  for (const Value& output : std::span{operands}.first(outputs))
    std::ranges::copy(body.to_words(output), std::back_inserter(results));
  call.replace(keyword + 1, open - keyword - 1, "@" + name);
  return body.definition(name, parameters, result_type, results);
}

} // namespace weft::machine
