#include "ptx/lexer.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <format>

namespace weft::machine {
namespace {

constexpr int deepest_nesting = 64;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

std::size_t token_length(std::string_view text) {
  const auto at = [&](std::size_t index) { return index < text.size() ? text[index] : '\0'; };
  std::size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"')
      end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  if (is_digit(text[0])) {
    const bool is_decimal = !is_letter(at(1)) || at(1) == 'e' || at(1) == 'E';
    const auto is_exponent_sign = [&] {
      return is_decimal && (at(end) == '-' || at(end) == '+') && (at(end - 1) == 'e' || at(end - 1) == 'E');
    };
    while (is_digit(at(end)) || is_letter(at(end)) || at(end) == '.' || is_exponent_sign())
      ++end;
  } else if (is_letter(text[0]) || text[0] == '.' || text[0] == '%') {
    while (is_digit(at(end)) || is_letter(at(end)) || (text[0] == '.' && text.substr(end).starts_with("::")))
      end += at(end) == ':' ? 2 : 1;
  } else if (text.starts_with("<<") || text.starts_with(">>")) {
    end = 2;
  }
  return end;
}

int precedence_of(std::string_view sign) {
  constexpr std::pair<std::string_view, int> signs[] = {{"|", 1}, {"^", 2}, {"&", 3}, {"<<", 4}, {">>", 4},
                                                        {"+", 5}, {"-", 5}, {"*", 6}, {"/", 6},  {"%", 6}};
  const auto* const found = std::ranges::find(signs, sign, &std::pair<std::string_view, int>::first);
  return found != std::end(signs) ? found->second : 0;
}

template <class T, class... Base>
std::optional<T> number_in(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional{value} : std::nullopt;
}

std::optional<Operand> literal_of(std::string_view text) {
  const auto with = [](Operand::Kind kind, std::optional<std::uint64_t> bits) {
    return bits ? std::optional{Operand{.kind = kind, .value = *bits}} : std::nullopt;
  };
  const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | ' ') : '\0';
  if (prefix == 'f' || prefix == 'd')
    return with(prefix == 'f' ? Operand::Kind::float32 : Operand::Kind::float64,
                number_in<std::uint64_t>(text.substr(2), 16));
  if (text.ends_with('U'))
    text.remove_suffix(1);
  if (prefix == 'x' || prefix == 'b')
    return with(Operand::Kind::integer, number_in<std::uint64_t>(text.substr(2), prefix == 'x' ? 16 : 2));
  if (text.find_first_of(".eE") == std::string_view::npos)
    return with(Operand::Kind::integer, number_in<std::uint64_t>(text, text[0] == '0' ? 8 : 10));
  const std::optional<double> value = number_in<double>(text);
  return value ? with(Operand::Kind::float64, std::bit_cast<std::uint64_t>(*value)) : std::nullopt;
}

} // namespace

Lexer::Lexer(std::string_view text, int line) : rest_{text}, line_{line} { advance(); }

Lexer::Nesting::Nesting(Lexer& lexer) : lexer_{lexer} {
  if (++lexer.depth_ > deepest_nesting)
    lexer.fail(std::format("brackets nest more than {} deep", deepest_nesting));
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = rest_.find("*/", 2);
      if (length == std::string_view::npos)
        fail("a comment does not end");
      length += 2;
    } else if (rest_[0] != ' ' && (rest_[0] < '\t' || rest_[0] > '\r')) {
      return;
    }
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, length), '\n'));
    rest_.remove_prefix(length);
  }
}

void Lexer::advance() {
  skip_blanks();
  token_ = rest_.substr(0, rest_.empty() ? 0 : token_length(rest_));
  rest_.remove_prefix(token_.size());
}

bool Lexer::at_name() const { return !at_end() && (is_letter(token_[0]) || (token_[0] == '%' && token_.size() > 1)); }
bool Lexer::at_number() const { return !at_end() && is_digit(token_[0]); }

std::string_view Lexer::take() {
  if (at_end())
    fail("it ends too soon");
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::take(std::string_view token) {
  if (token_ != token)
    return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!take(token))
    fail_expecting(std::format("\"{}\"", token));
}

std::string_view Lexer::take_name() {
  if (!at_name())
    fail_expecting("a name");
  return take();
}

std::string Lexer::take_string() {
  if (token_.size() < 2 || !token_.starts_with('"') || !token_.ends_with('"'))
    fail_expecting("a string");
  const std::string_view quoted = take();
  std::string text;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    const auto octal = quoted[at] == '\\' ? number_in<std::uint8_t>(quoted.substr(at + 1, 3), 8) : std::nullopt;
    at += octal ? 3 : quoted[at] == '\\' ? 1 : 0;
    text += octal ? static_cast<char>(*octal) : quoted[at];
  }
  return text;
}

Operand Lexer::take_factor() {
  const Nesting nesting{*this};
  if (take("(")) {
    Operand inner = take_constant();
    expect(")");
    return inner;
  }
  if (take("-")) {
    Operand value = take_factor();
    const int sign_bit = value.kind == Operand::Kind::float32 ? 31 : 63;
    value.value = value.kind == Operand::Kind::integer ? -value.value : value.value ^ (1ULL << sign_bit);
    return value;
  }
  if (take("+"))
    return take_factor();
  if (take("~"))
    return {.value = ~take_factor().value};
  if (take("WARP_SZ"))
    return {.value = 32};
  std::optional<Operand> literal = at_number() ? literal_of(token_) : std::nullopt;
  if (!literal)
    fail_expecting("a number");
  advance();
  return *std::move(literal);
}

std::uint64_t Lexer::continue_expression(std::uint64_t left, int least_precedence) {
  for (int precedence = 0; (precedence = precedence_of(token_)) >= least_precedence;) {
    const char sign = take()[0];
    const std::uint64_t right = continue_expression(take_factor().value, precedence + 1);
    const auto signed_left = static_cast<std::int64_t>(left);
    if ((sign == '/' || sign == '%') && static_cast<std::int64_t>(right) <= 0)
      fail("a constant's divisor is not positive");
    switch (sign) {
    case '|': left |= right; break;
    case '^': left ^= right; break;
    case '&': left &= right; break;
    case '<': left <<= right % 64; break;
    case '>': left = signed_left >> right % 64; break;
    case '+': left += right; break;
    case '-': left -= right; break;
    case '*': left *= right; break;
    case '/': left = signed_left / static_cast<std::int64_t>(right); break;
    default: left %= right;
    }
  }
  return left;
}

Operand Lexer::take_constant() {
  Operand constant = take_factor();
  if (constant.kind == Operand::Kind::integer)
    constant.value = continue_expression(constant.value, 1);
  return constant;
}

std::uint64_t Lexer::take_integer() {
  const Operand constant = take_constant();
  if (constant.kind != Operand::Kind::integer)
    fail("an integer is expected");
  return constant.value;
}

std::string_view Lexer::take_braces() {
  const char* const first = token_.data();
  expect("{");
  for (int open = 1;;) {
    const std::string_view token = take();
    open += int{token == "{"} - int{token == "}"};
    if (open == 0)
      return {first, token.data() + token.size()};
  }
}

void Lexer::fail(std::string_view problem) const {
  throw CodeError{std::format("the PTX cannot be read at its line {}: {}", line_, problem)};
}

void Lexer::fail_expecting(std::string_view what) const {
  fail(at_end() ? std::format("it ends where {} is expected", what)
                : std::format("{} is expected, and not \"{}\"", what, token_.substr(0, 40)));
}

} // namespace weft::machine
