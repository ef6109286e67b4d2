#include "amd/ir_text.hpp"

#include "ptx/syntax.hpp"

#include <algorithm>
#include <cctype>

namespace weft::machine::ir {
namespace {

constexpr int word_bits = 32;

/// Splits at a character that is within no brackets.
std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts{""};
  for (int depth = 0; const char next : text) {
    depth += contains("(<{[", {&next, 1}) ? 1 : contains(")>}]", {&next, 1}) ? -1 : 0;
    if (next == separator && depth == 0)
      parts.emplace_back();
    else if (next != ' ' || !parts.back().empty())
      parts.back() += next;
  }
  std::erase(parts, "");
  return parts;
}

int scalar_bits(std::string_view type) {
  if (type.size() > 1 && type[0] == 'i' && std::isdigit(static_cast<unsigned char>(type[1])) != 0)
    return std::stoi(std::string{type.substr(1)});
  return type == "half" || type == "bfloat"            ? 16
         : type == "float"                             ? 32
         : type == "double" || type.starts_with("ptr") ? 64
                                                       : 0;
}

} // namespace

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
}

std::vector<std::string> split_list(std::string_view list) { return split_at(list, ','); }

std::string type_in(std::string_view text) {
  const std::vector<std::string> words = split_at(text, ' ');
  for (auto word = words.begin(); word != words.end(); ++word)
    if (*word == "ptr" && word + 1 != words.end() && word[1].starts_with("addrspace"))
      return "ptr " + word[1];
    else if (*word == "void" || *word == "metadata" || contains("<{", word->substr(0, 1)) || scalar_bits(*word) != 0)
      return *word;
  throw CodeError{std::format("the IR has a type that weft does not know, in \"{}\"", text)};
}

std::string_view within_brackets(std::string_view text, std::size_t open) {
  std::size_t close = open;
  for (int depth = 0; close < text.size() && (depth += text[close] == '(' ? 1 : text[close] == ')' ? -1 : 0) != 0;)
    ++close;
  return text.substr(open + 1, close - open - 1);
}

std::vector<std::string> members_of(const std::string& type) {
  if (!type.starts_with('{'))
    return std::vector<std::string>(type == "void" ? 0 : 1, type);
  std::vector<std::string> members = split_list(std::string_view{type}.substr(1, type.size() - 2));
  std::ranges::transform(members, members.begin(), type_in);
  return members;
}

int bits_in(const std::string& type) {
  if (!type.starts_with('<'))
    return scalar_bits(type);
  const std::size_t element = type.find(" x ") + 3;
  return std::stoi(type.substr(1)) * scalar_bits(std::string_view{type}.substr(element, type.size() - 1 - element));
}

int words_in(const std::string& type) {
  if (!type.starts_with('{'))
    return (bits_in(type) + word_bits - 1) / word_bits;
  int words = 0;
  for (const std::string& member : members_of(type))
    words += words_in(member);
  return words;
}

std::string placeholders(int first, int count) {
  std::string text;
  for (int number = first; number < first + count; ++number)
    text += std::format("{}${}", number == first ? "" : ", ", number);
  return text;
}

std::vector<std::string> Body::to_words(const Value& value) {
  const int bits = bits_in(value.type);
  const int count = words_in(value.type);
  Value whole = value;
  if (value.type.starts_with("ptr"))
    whole = {"i64", compute("ptrtoint {} {} to i64", value.type, value.name)};
  else if (bits % word_bits != 0)
    whole = {std::format("i{}", count * word_bits),
             compute("zext i{} {} to i{}", bits, compute("bitcast {} {} to i{}", value.type, value.name, bits),
                     count * word_bits)};
  std::vector<std::string> words(count);
  const std::string vector = count > 0 ? compute("bitcast {} {} to <{} x i32>", whole.type, whole.name, count) : "";
  for (int index = 0; index < count; ++index)
    words[index] = compute("extractelement <{} x i32> {}, i32 {}", count, vector, index);
  return words;
}

std::string Body::from_words(const std::string& type, std::span<const std::string>& words) {
  std::string whole = "poison";
  if (type.starts_with('{')) {
    for (int index = 0; const std::string& member : members_of(type))
      whole = compute("insertvalue {} {}, {} {}, {}", type, whole, member, from_words(member, words), index++);
    return whole;
  }
  const int bits = bits_in(type);
  const int count = words_in(type);
  for (int index = 0; index < count; ++index)
    whole = compute("insertelement <{} x i32> {}, i32 {}, i32 {}", count, whole, words[index], index);
  words = words.subspan(count);
  if (!type.starts_with("ptr") && bits % word_bits == 0)
    return compute("bitcast <{} x i32> {} to {}", count, whole, type);
  whole = compute("bitcast <{} x i32> {} to i{}", count, whole, count * word_bits);
  if (type.starts_with("ptr"))
    return compute("inttoptr i64 {} to {}", whole, type);
  return compute("bitcast i{} {} to {}", bits, compute("trunc i{} {} to i{}", count * word_bits, whole, bits), type);
}

std::vector<std::string> Body::assemble(std::string_view code, int results,
                                        const std::vector<std::pair<char, Value>>& inputs) {
  std::string constraints;
  std::string members;
  std::string arguments;
  for (int index = 0; index < results; ++index) {
    constraints += "=&r,";
    members += index == 0 ? "i32" : ", i32";
  }
  for (const auto& [constraint, value] : inputs) {
    constraints += std::format("{},", constraint);
    arguments += std::format("{}{} {}", arguments.empty() ? "" : ", ", value.type, value.name);
  }
  const std::string type = results == 0 ? "void" : results == 1 ? members : "{" + members + "}";
  const std::string call =
      std::format(R"(call {} asm sideeffect "{}", "{}~{{memory}}"({}) convergent)", type, code, constraints, arguments);
  if (results == 0)
    return add(call), std::vector<std::string>{};
  const std::string whole = compute("{}", call);
  std::vector words(results, whole);
  for (int index = 0; results > 1 && index < results; ++index)
    words[index] = compute("extractvalue {} {}, {}", type, whole, index);
  return words;
}

std::pair<std::string, std::string> Body::only_if(const std::string& condition, const std::function<void()>& write) {
  const int number = count_++;
  add(std::format("br label %before{0}\nbefore{0}:\n  br i1 {1}, label %within{0}, label %after{0}\nwithin{0}:", number,
                  condition));
  write();
  add(std::format("br label %after{0}\nafter{0}:", number));
  return {std::format("%before{}", number), std::format("%within{}", number)};
}

std::string Body::definition(const std::string& name, const std::vector<Value>& parameters,
                             const std::string& result_type, std::span<const std::string> results) {
  add(result_type == "void" ? "ret void" : std::format("ret {} {}", result_type, from_words(result_type, results)));
  std::string list;
  for (const Value& parameter : parameters)
    list += std::format("{}{} {}", list.empty() ? "" : ", ", parameter.type, parameter.name);
  return std::format("define internal {} @{}({}) alwaysinline convergent {{\n{}}}\n", result_type, name, list, text_);
}

} // namespace weft::machine::ir
