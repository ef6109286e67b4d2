// The little that retargeting needs to read and write of LLVM's text.
#pragma once
#include <format>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace weft::machine::ir {

[[nodiscard]] inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
void replace_all(std::string& text, std::string_view from, std::string_view to);

/// Splits at the commas that are within no brackets.
[[nodiscard]] std::vector<std::string> split_list(std::string_view list);

/// Returns the type in a parameter or a result, without the attributes around it.
[[nodiscard]] std::string type_in(std::string_view text);

/// Returns what lies between the round bracket at `open` and its partner.
[[nodiscard]] std::string_view within_brackets(std::string_view text, std::size_t open);

/// Returns the types in a structure, none for `void`, or else the type itself.
[[nodiscard]] std::vector<std::string> members_of(const std::string& type);

struct Value {
  std::string type, name;
};

/// The body of a function that is being written.
class Body {
public:
  /// Adds an instruction, and returns the name of its result.
  template <class... Arguments>
  std::string compute(std::format_string<Arguments...> form, Arguments&&... arguments) {
    std::string name = std::format("%v{}", count_++);
    text_ += std::format("  {} = {}\n", name, std::format(form, std::forward<Arguments>(arguments)...));
    return name;
  }
  void add(std::string_view line) { text_ += std::format("  {}\n", line); }

  /// A value as words, from the low bits up, and back. `from_words` takes those that it needs off the front.
  [[nodiscard]] std::vector<std::string> to_words(const Value& value);
  [[nodiscard]] std::string from_words(const std::string& type, std::span<const std::string>& words);

  /// Adds assembly with so many words as its results. Each input is a constraint and a value.
  std::vector<std::string> assemble(std::string_view code, int results,
                                    const std::vector<std::pair<char, Value>>& inputs);

  /// Lets `write` add what runs only on a condition. Returns the blocks from which the two ways come, for a `phi`.
  std::pair<std::string, std::string> only_if(const std::string& condition, const std::function<void()>& write);

  /// Ends the function, which returns these words, and returns all its text.
  [[nodiscard]] std::string definition(const std::string& name, const std::vector<Value>& parameters,
                                       const std::string& result_type, std::span<const std::string> results);
  [[nodiscard]] const std::string& text() const { return text_; }

private:
  std::string text_;
  int count_ = 0;
};

[[nodiscard]] int bits_in(const std::string& type);
[[nodiscard]] int words_in(const std::string& type);

/// Returns `$first, $first + 1, ...`, so many.
[[nodiscard]] std::string placeholders(int first, int count);

} // namespace weft::machine::ir
