#include "source_text.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <map>
#include <optional>
#include <sstream>
#include <vector>

namespace weft::emulator {
namespace {

using std::size_t;
using std::string_view;
using Tokens = std::vector<string_view>;

bool is_word_letter(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || letter == '_' || letter == '$' || byte >= 0x80;
}

bool is_one_of(string_view token, std::initializer_list<string_view> choices) {
  return std::ranges::find(choices, token) != choices.end();
}

/// Punctuation is a token for each character, except for `::` and `->`.
class Lexer {
public:
  Lexer(string_view text, SourceFacts& facts) : text_{text}, facts_{facts} {}

  Tokens run() {
    Tokens tokens{";"}; // so that each has one before it
    for (size_t at = 0; at < text_.size();) {
      const size_t end = end_of_token(at);
      const string_view token = text_.substr(at, end - at);
      if (token.front() == '#')
        read_directive(token);
      else if (std::isspace(static_cast<unsigned char>(token.front())) == 0)
        tokens.push_back(token);
      if (token == ";" && tokens[tokens.size() - 2] == "return" && !is_system_)
        facts_.return_lines.emplace(file_, line_);
      line_ += std::ranges::count(token, '\n');
      at = end;
    }
    return tokens;
  }

private:
  [[nodiscard]] size_t end_of_token(size_t at) const {
    const char first = text_[at];
    if (first == '#')
      return std::min(text_.find('\n', at), text_.size());
    if (first == '"' || first == '\'')
      return end_of_literal(at);
    if (!is_word_letter(first))
      return at + (is_one_of(text_.substr(at, 2), {"::", "->"}) ? 2 : 1);
    const bool is_number = std::isdigit(static_cast<unsigned char>(first)) != 0;
    size_t end = at;
    while (end < text_.size() && (is_word_letter(text_[end]) || (is_number && text_[end] == '\'')))
      ++end;
    if (text_.substr(end, 1) != "\"" || !is_one_of(text_.substr(at, end - at), {"R", "LR", "uR", "UR", "u8R"}))
      return end;
    const std::string closer = ")" + std::string{text_.substr(end + 1, text_.find('(', end) - end - 1)} + '"';
    const size_t close = text_.find(closer, end);
    return close == string_view::npos ? text_.size() : close + closer.size();
  }

  [[nodiscard]] size_t end_of_literal(size_t quote) const {
    size_t at = quote + 1;
    while (at < text_.size() && text_[at] != text_[quote] && text_[at] != '\n')
      at += text_[at] == '\\' ? 2 : 1;
    return std::min(at + 1, text_.size());
  }

  /// A line marker is `# 12 "file" flags`, where the flag 3 means a system header.
  void read_directive(string_view directive) {
    std::istringstream fields{std::string{directive.substr(1)}};
    unsigned line = 0;
    std::string file;
    if (!(fields >> line >> std::quoted(file)))
      return;
    line_ = line - 1;
    file_ = normal_path("", file);
    is_system_ = false;
    for (int flag = 0; fields >> flag;)
      is_system_ |= flag == 3;
    facts_.files.insert(file_);
    if (is_system_)
      facts_.system_files.insert(file_);
  }

  string_view text_;
  SourceFacts& facts_;
  std::string file_;
  unsigned line_ = 1;
  bool is_system_ = false;
};

class Rewriter {
public:
  Rewriter(string_view text, Tokens tokens) : text_{text}, tokens_{std::move(tokens)} {}

  std::string run() {
    for (size_t at = 1; at < tokens_.size(); ++at) {
      // As a macro it would break the standard library, which names the attribute so.
      if (tokens_[at] == "__noinline__" && !is_one_of(tokens_[at - 1], {"(", "[", ",", "::"}))
        edits_[offset_of(at)] = {tokens_[at].size(), ""};
      // `__shared__` is an attribute to the vendors, which `alignas` may follow.
      else if (tokens_[at] == "alignas" && at > 4 && tokens_[at - 4] == "\"weft.shared\"")
        edits_[offset_of(at)] = {tokens_[at].size(), "_Alignas"};
      else if (are_three(at, "<") && tokens_[at - 1] != "operator")
        rewrite_launch(at);
    }
    std::string result;
    size_t copied = 0;
    for (const auto& [offset, edit] : edits_) {
      if (offset < copied)
        continue;
      result.append(text_.substr(copied, offset - copied)).append(edit.text);
      copied = offset + edit.replaced;
    }
    return result.append(text_.substr(copied));
  }

private:
  struct Edit {
    size_t replaced = 0;
    std::string text;
  };

  [[nodiscard]] size_t offset_of(size_t token) const { return tokens_[token].data() - text_.data(); }
  [[nodiscard]] string_view token(size_t at) const { return at < tokens_.size() ? tokens_[at] : ";"; }
  [[nodiscard]] bool are_three(size_t at, string_view sign) const {
    return token(at) == sign && token(at + 1) == sign && token(at + 2) == sign;
  }

  [[nodiscard]] bool is_name(size_t at) const {
    return is_word_letter(token(at).front()) &&
           !is_one_of(token(at), {"return", "else", "do", "if", "for", "while", "switch", "constexpr", "co_return"});
  }

  /// Returns the bracket that matches the one at `at`, forward or backward. Angles count only outside other brackets.
  [[nodiscard]] std::optional<size_t> partner_of(size_t at) const {
    const bool is_forward = is_one_of(token(at), {"(", "[", "{"});
    const bool counts_angles = token(at) == ">";
    int depth = 0;
    int angles = 0;
    for (; at > 0 && at < tokens_.size(); at = is_forward ? at + 1 : at - 1) {
      depth += int{is_one_of(token(at), {"(", "[", "{"})} - int{is_one_of(token(at), {")", "]", "}"})};
      if (counts_angles && depth == 0)
        angles += int{token(at) == ">"} - int{token(at) == "<"};
      if (depth == 0 && angles == 0)
        return at;
    }
    return std::nullopt;
  }

  /// Returns the first token of the expression that ends before `end`, such as `::ns::table<T>[2]`.
  [[nodiscard]] std::optional<size_t> start_of_kernel(size_t end) const {
    size_t first = end;
    for (;;) {
      const size_t last = first - 1;
      if (is_one_of(token(last), {">", "]", ")"})) {
        const std::optional<size_t> opener = partner_of(last);
        if (!opener)
          return std::nullopt;
        first = *opener;
        if (token(last) == ")" && !is_name(first - 1) && !is_one_of(token(first - 1), {">", "]"}))
          return first;
        continue;
      }
      if (!is_name(last))
        return std::nullopt;
      first = token(last - 1) == "template" ? last - 1 : last;
      if (!is_one_of(token(first - 1), {"::", ".", "->"}))
        return first;
      --first;
      if (token(first) == "::" && !is_name(first - 1) && token(first - 1) != ">")
        return first;
    }
  }

  /// What is malformed stays as it is, for the compiler to report.
  void rewrite_launch(size_t open) {
    size_t close = open + 3;
    while (!are_three(close, ">") || token(close + 3) != "(") {
      if (token(close) == ";")
        return;
      close = is_one_of(token(close), {"(", "[", "{"}) ? partner_of(close).value_or(tokens_.size()) + 1 : close + 1;
    }
    const std::optional<size_t> first = start_of_kernel(open);
    const std::optional<size_t> last = partner_of(close + 3);
    if (!first || !last)
      return;
    const size_t begin = offset_of(open + 2) + 1;
    const size_t end = offset_of(close + 2) + 1;
    const std::string configuration{text_.substr(begin, offset_of(close) - begin)};
    edits_[offset_of(*first)].text += "(::weft::emulator::configure(" + configuration + "), ";
    edits_[offset_of(open)] = {end - offset_of(open), ""};
    edits_[offset_of(*last)] = {1, "))"};
  }

  string_view text_;
  Tokens tokens_;
  std::map<size_t, Edit> edits_;
};

} // namespace

bool SourceFacts::includes(string_view ending) const {
  return std::ranges::any_of(files, [&](const std::string& file) { return file.ends_with(ending); });
}

// The standard library's code may also come from a module.
bool SourceFacts::is_system_file(const std::string& path) const {
  return system_files.contains(path) || path.find("/include/c++/") != std::string::npos;
}

std::string normal_path(string_view directory, string_view file) {
  return (std::filesystem::current_path() / directory / file).lexically_normal().string();
}

Rewritten rewrite(string_view preprocessed) {
  Rewritten result;
  result.text = Rewriter{preprocessed, Lexer{preprocessed, result.facts}.run()}.run();
  return result;
}

} // namespace weft::emulator
