#include "command.hpp"

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <regex>
#include <sstream>

namespace weft::launcher {
namespace {

void read_module_map(Command& command, const fs::path& file) {
  std::istringstream lines{read_file(file)};
  for (std::string line; std::getline(lines, line);) {
    std::erase(line, '"');
    const std::size_t value = line.find('=') + 1;
    const std::size_t path = line.find('=', value) + 1;
    if (line.starts_with("-fmodule-output="))
      command.interface = line.substr(value);
    else if (line.starts_with("-fmodule-file="))
      command.imports.emplace_back(line.substr(value, path - 1 - value), line.substr(path));
  }
}

} // namespace

Command::Command(const Words& words, const std::string& compiler) {
  auto word = std::find(words.rbegin(), words.rend(), compiler).base();
  if (word == words.begin())
    throw std::runtime_error{"the command does not run " + compiler};
  const auto next = [&]() -> const std::string& {
    if (++word == words.end())
      throw std::runtime_error{"the command ends after " + words.back()};
    return *word;
  };
  for (; word != words.end(); ++word) {
    if (*word == "-o") {
      output = next();
    } else if (*word == "-c") {
      source = next();
    } else if (*word == "-x") {
      next();
    } else if (*word == "-MF") {
      dependency_flags = dependency_flags + Words{"-MF", dependency_file = next()};
    } else if (*word == "-MT") {
      dependency_flags = dependency_flags + Words{"-MT", next()};
    } else if (*word == "-MD" || *word == "-MMD") {
      dependency_flags.push_back(*word);
    } else if (word->starts_with("@") && word->ends_with(".modmap")) {
      read_module_map(*this, word->substr(1));
    } else if (*word == "-Xclang" && words.end() - word > 3 && word[1] == "-include-pch") {
      word += 3;
    } else if (*word != "--precompile") {
      flags.push_back(*word);
    }
  }
  if (std::ranges::count(words, "--precompile") != 0)
    interface = output;
}

bool Command::has(std::string_view flag) const { return std::ranges::count(flags, flag) != 0; }

bool Command::is_module_unit() const {
  std::ifstream lines{source};
  static const std::regex declaration{"(export +)?module[ ;].*"};
  for (std::string line; std::getline(lines, line);)
    if (line.find("module") != std::string::npos && std::regex_match(line, declaration))
      return true;
  return false;
}

bool Command::hides_fast_math() const {
  const auto has_any = [&](const Words& some) { return std::ranges::find_first_of(flags, some) != flags.end(); };
  return has_any({"-ffast-math", "-ffinite-math-only"}) && !has_any({"-O", "-O1", "-O2", "-O3", "-Os", "-Oz"});
}

Words Command::imports_of(const std::function<std::string(std::string_view)>& pass_of) const {
  Words words;
  for (const auto& [name, path] : imports)
    words.emplace_back("-fmodule-file=").append(name).append("=").append(interface_of(path, pass_of(name)));
  return words;
}

Words Command::files() const { return dependency_flags + Words{"-o", output, "-c", source}; }

std::string interface_of(const std::string& path, const std::string& pass) {
  return pass.empty() ? path : path + "." + pass;
}

Words read_dependencies(const fs::path& file) {
  const std::string text = read_file(file);
  Words names{""};
  for (std::size_t at = std::min(text.find(": "), text.size()) + 1; at < text.size(); ++at) {
    const std::string_view two = std::string_view{text}.substr(at, 2);
    if (two == "\\ " || two == "\\#" || two == "$$")
      names.back() += text[++at];
    else if (text[at] == ' ' || text[at] == '\n' || two == "\\\n")
      names.emplace_back();
    else
      names.back() += text[at];
  }
  std::erase(names, "");
  return names;
}

void add_dependencies(const fs::path& file, const Words& more) {
  std::string text = read_file(file);
  text.erase(text.find_last_not_of('\n') + 1);
  for (const std::string& name : more) {
    text += " \\\n  ";
    for (const char letter : name)
      text += (letter == ' ' || letter == '#' ? "\\" : letter == '$' ? "$" : "") + std::string{letter};
  }
  write_file(file, text + "\n");
}

} // namespace weft::launcher
