// Splits PTX into tokens, and reads its literals and constant expressions.
#pragma once
#include "ptx/syntax.hpp"

namespace weft::machine {

/// A token is a name, a number, a string, a sign, or a dot with the word after it. The end is the empty token.
class Lexer {
public:
  Lexer(std::string_view text, int line);

  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] bool at_end() const { return token_.empty(); }
  [[nodiscard]] bool at_directive() const { return token_.starts_with('.'); }
  [[nodiscard]] bool at_name() const;
  [[nodiscard]] bool at_number() const;
  [[nodiscard]] int line() const { return line_; }

  std::string_view take();
  bool take(std::string_view token);
  void expect(std::string_view token);
  std::string_view take_name();
  std::string take_string();

  /// Reads an integer expression, or a floating-point literal with its sign.
  Operand take_constant();
  std::uint64_t take_integer();

  /// Passes a pair of braces, and returns the text from one to the other.
  std::string_view take_braces();

  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

  /// Counts a level of brackets for as long as it lives, so that no text can exhaust the stack.
  class Nesting {
  public:
    explicit Nesting(Lexer& lexer);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --lexer_.depth_; }

  private:
    Lexer& lexer_;
  };

private:
  void skip_blanks();
  void advance();
  Operand take_factor();
  std::uint64_t continue_expression(std::uint64_t left, int least_precedence);

  std::string_view rest_, token_;
  int line_, depth_ = 0;
};

} // namespace weft::machine
