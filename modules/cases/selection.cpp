module;
#include <cctype>
#include <cstdio>
#include <fnmatch.h>
#include <sys/utsname.h>
module weft.cases;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

constexpr std::array<std::string_view, 7> category_names{"quick", "pre_checkin", "nightly",  "multi_gpu",
                                                         "HMM",   "known_bug",   "benchmark"};

bool is_listed(std::string_view list, std::string_view name) {
  const std::string bare = detail::lower_case(name.substr(0, name.find(':')));
  return !bare.empty() && ranges::any_of(detail::words_of(list), [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), bare.c_str(), 0) == 0;
  });
}

} // namespace

std::string TestNames::make(std::string_view parameters) {
  if (parameters.find('*') != std::string_view::npos) {
    warnings_.push_back(detail::message("the test name \"{}\" has a *: a parameter was never set", {parameters}));
    static_cast<void>(std::fprintf(stderr, "weft: %s\n", warnings_.back().c_str()));
  }
  if (parameters.ends_with('_'))
    parameters.remove_suffix(1);

  std::string name;
  bool in_pair = false;
  for (const auto [at, letter] : ranges::views::enumerate(parameters)) {
    if (letter == '(' && !in_pair) {
      const std::size_t comma = parameters.find_first_of("(,)", at + 1);
      const std::size_t end = comma == std::string_view::npos ? comma : parameters.find_first_of("(,)", comma + 1);
      in_pair = end != std::string_view::npos && parameters[comma] == ',' && parameters[end] == ')';
      if (in_pair)
        continue;
    }
    if (in_pair && (letter == ',' || letter == ')')) {
      in_pair = letter == ',';
      name += in_pair ? 'r' : 'i';
    } else if (letter == '-' || letter == '.') {
      name += letter == '-' ? 'n' : 'p';
    } else {
      const auto code = static_cast<unsigned char>(letter);
      name += code < 128 && std::isalnum(code) != 0 ? letter : '_';
    }
  }
  if (name.empty())
    name = "1";

  int& uses = uses_[name];
  if (++uses == 1)
    return name;
  while (!uses_.try_emplace(name + "_t" + std::to_string(uses), 1).second)
    ++uses;
  return name + "_t" + std::to_string(uses);
}

std::string to_string(Category category) { return std::string{category_names.at(static_cast<std::size_t>(category))}; }

Category detail::parse_category(std::string_view name) {
  const auto* const found = ranges::find(category_names, detail::lower_case(name), detail::lower_case);
  check(found != category_names.end(),
        "\"{}\" is no category; they are quick, pre_checkin, nightly, multi_gpu, HMM, known_bug and benchmark", name);
  return static_cast<Category>(found - category_names.begin());
}

TestPlatform TestPlatform::current() {
  utsname system{};
  uname(&system);
  return {detail::lower_case(system.sysname), device_count() > 0 ? device_info().architecture : ""};
}

Category CaseFilter::category_on(const TestPlatform& platform) const {
  return is_listed(known_bug_platforms, platform.architecture) ||
                 is_listed(known_bug_platforms, platform.operating_system)
             ? Category::known_bug
             : category;
}

std::optional<std::string> CaseFilter::skip_reason(const TestPlatform& platform) const {
  for (const auto& [list, name] :
       {std::tie(operating_systems, platform.operating_system), std::tie(architectures, platform.architecture)})
    if (!detail::words_of(list).empty() && !is_listed(list, name))
      return detail::message("it runs only on {}, and this is {}",
                             {list, name.empty() ? "a machine without a GPU" : name});
  if (predicate && !predicate(platform))
    return "its predicate rules this platform out";
  return std::nullopt;
}

} // namespace weft
