#include "check/findings.hpp"

#include "host/variables.hpp"
#include "ptx/module.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdio>
#include <format>
#include <fstream>
#include <mutex>
#include <set>

namespace weft::machine {
namespace {

constexpr int most_findings = 50;
constexpr std::size_t most_callers = 6, longest_name = 200;

struct SiteParts {
  const Function* function;
  const Instruction* instruction;
  Site caller;
  std::optional<bool> is_within_algorithms = {};
};

struct Registry {
  std::recursive_mutex mutex;
  std::vector<SiteParts> sites{1};
  std::unordered_map<const Instruction*, std::map<Site, Site>> by_instruction;
};

Registry& registry() {
  static auto* const one = new Registry; // kernels run from static destructors too
  return *one;
}

struct Line {
  std::string text;
  bool is_library = false, is_algorithm = false;
  std::string_view path = {};
};

bool is_library_file(std::string_view path) {
  const auto has = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  return path.ends_with(".py") ? has("/triton/language/")
                               : path.starts_with("/usr/") || has("-linux/include/") || has("/include/c++/") ||
                                     has("/lib/clang/") || has("/include/hip/") || has("/include/rocprim/") ||
                                     has("/include/hipcub/") || has("/include/amd/cuda_");
}

/// From the innermost outwards.
std::vector<Line> lines_of(Site site) {
  std::vector<Line> lines;
  for (; site != 0; site = registry().sites[site].caller) {
    const Function* const function = registry().sites[site].function;
    const Instruction* const instruction = registry().sites[site].instruction;
    const auto& files = function->module->text().files;
    if (instruction->location == nullptr && instruction->line != 0)
      lines.push_back(
          {std::format("line {} of the PTX (-lineinfo would give the source's)", instruction->line), false});
    for (const Location* at = instruction->location; at != nullptr; at = at->inlined_at) {
      const std::string_view whole = files.contains(at->file) ? std::string_view{files.at(at->file)} : "?";
      std::string_view path = whole;
      const bool is_library = is_library_file(path);
      const bool is_algorithm = path.find("/cub/") != std::string_view::npos ||
                                path.find("/thrust/") != std::string_view::npos ||
                                path.find("/rocprim/") != std::string_view::npos;
      if (is_library)
        path.remove_prefix(path.rfind('/') + 1);
      lines.push_back({std::format("{}:{}", path, at->line), is_library, is_algorithm, whole});
    }
  }
  return lines;
}

/// Where all lines are a library's, the innermost stands for the user's.
std::size_t users_line(const std::vector<Line>& lines) {
  const auto own = std::ranges::find(lines, false, &Line::is_library);
  return own != lines.end() ? own - lines.begin() : 0;
}

std::string key_of(Site site) {
  const std::vector<Line> lines = lines_of(site);
  return lines.empty() ? "" : lines[users_line(lines)].text;
}

} // namespace

Site site_of(const Function& function, const Instruction& instruction, Site caller) {
  Registry& all = registry();
  const std::scoped_lock lock{all.mutex};
  Site& site = all.by_instruction[&instruction][caller];
  if (site == 0) {
    site = static_cast<Site>(all.sites.size());
    all.sites.push_back({&function, &instruction, caller});
  }
  return site;
}

const Instruction& instruction_at(Site site) {
  const std::scoped_lock lock{registry().mutex};
  return *registry().sites[site].instruction;
}

std::pair<const Instruction*, const Instruction*> where_they_part(Site one, Site other) {
  const std::scoped_lock lock{registry().mutex};
  const std::vector<SiteParts>& sites = registry().sites;
  for (; one != 0; one = sites[one].caller)
    for (Site outer = other; outer != 0; outer = sites[outer].caller)
      if (sites[outer].caller == sites[one].caller && sites[outer].function == sites[one].function)
        return {sites[one].instruction, sites[outer].instruction};
  return {};
}

void forget_sites(const Module& module) {
  Registry& all = registry();
  const std::scoped_lock lock{all.mutex};
  std::erase_if(all.by_instruction,
                [&](const auto& entry) { return all.sites[entry.second.begin()->second].function->module == &module; });
}

std::string describe(Site site) {
  const std::scoped_lock lock{registry().mutex};
  const std::vector<Line> lines = lines_of(site);
  if (lines.empty())
    return "the function's end";
  const std::size_t own = users_line(lines);
  std::string text = lines[own].text;
  if (own > 0)
    text += std::format(" (in {})", lines[0].text);
  for (std::size_t at = own + 1; at < lines.size(); ++at)
    if (at - own < most_callers || at + 1 == lines.size())
      text += std::format("\n    from {}", lines[at].text);
  return text;
}

bool is_within_algorithms(Site site) {
  const std::scoped_lock lock{registry().mutex};
  SiteParts& parts = registry().sites[site];
  if (!parts.is_within_algorithms) {
    const std::string_view function = parts.function->text->name;
    parts.is_within_algorithms = function.starts_with("_ZN3cub") || function.starts_with("_ZN6thrust") ||
                                 std::ranges::any_of(lines_of(site), &Line::is_algorithm);
  }
  return *parts.is_within_algorithms;
}

bool passes_through(Site site, std::string_view file) {
  const std::scoped_lock lock{registry().mutex};
  return std::ranges::any_of(lines_of(site), [&](const Line& line) { return line.path.ends_with(file); });
}

std::string demangled(std::string_view symbol) {
  const std::string name{symbol};
  const std::unique_ptr<char, decltype(&std::free)> plain{
      symbol.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr, std::free};
  return plain ? plain.get() : name;
}

std::string source_name(std::string_view symbol) {
  std::string name = demangled(symbol);
  if (const std::size_t last = name.rfind("::"); symbol.starts_with("_ZZ") && last != std::string::npos)
    name.erase(0, last + 2);
  return name.size() > longest_name ? name.substr(0, longest_name) + "..." : name;
}

void Findings::tell(std::string_view kind, Site site, Site other, const std::function<std::string()>& text,
                    std::string_view subject) {
  const std::scoped_lock lock{registry().mutex};
  if (subject.empty() && !told_sites_.emplace(kind, site, other).second)
    return;
  const std::string first = key_of(site);
  const std::string second = key_of(other);
  const std::string key =
      std::format("{}\n{}\n{}\n{}", kind, std::min(first, second), std::max(first, second), subject);
  if (told_lines_.size() > most_findings || !told_lines_.insert(key).second)
    return;
  show_(told_lines_.size() > most_findings ? std::format("findings after the first {} are not shown", most_findings)
                                           : std::format("{}{}", kind, text()));
}

void Findings::forget() {
  const std::scoped_lock lock{registry().mutex};
  told_sites_.clear();
  told_lines_.clear();
}

ProcessFindings::ProcessFindings()
    : Findings{[this](std::string text) {
        if (!has_seen_cuda)
          for (std::size_t at = 0; (at = text.find(" cuda", at)) != std::string::npos; ++at)
            if (std::isupper(text[at + 5]) != 0)
              text.replace(at, 5, " hip");
        const std::string line = std::format("weft: {}\n", text);
        const char* const path = std::getenv(findings_file_variable);
        if (path != nullptr)
          std::ofstream{path, std::ios::app} << line;
        if (are_held)
          held_.push_back(text + '\n');
        else
          std::fputs(line.c_str(), stderr);
        are_unnoticed |= path == nullptr && !are_held;
      }} {}

std::string ProcessFindings::take_held() {
  const std::scoped_lock lock{registry().mutex};
  if (!held_.empty())
    forget();
  // A read that comes too early is also one of unwritten memory, and the race is the cause.
  std::ranges::stable_partition(held_, [](const std::string& text) { return text.starts_with("race"); });
  std::string all;
  for (const std::string& text : std::exchange(held_, {}))
    all += text;
  return all;
}

ProcessFindings& findings_of_process() {
  static auto* const findings = new ProcessFindings;
  return *findings;
}

} // namespace weft::machine
