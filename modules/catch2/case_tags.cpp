module;
#include <catch2/catch_test_case_info.hpp>
#include <catch2/interfaces/catch_interfaces_registry_hub.hpp>
#include <catch2/interfaces/catch_interfaces_testcase.hpp>

#include <fnmatch.h>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;
import :case_tags;

namespace weft {
namespace {

/// A plain `[benchmark]` names none: many programs have that tag of their own, and its cases must not stop running.
std::optional<Category> category_of_tag(std::string_view tag) {
  if (tag == "category:benchmark")
    return Category::benchmark;
  const auto category = try_call(detail::parse_category, tag);
  return category && category.value() != Category::benchmark ? std::optional{category.value()} : std::nullopt;
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool can_name_system(const std::string& pattern) {
  constexpr std::array systems{"linux", "windows", "darwin", "macos", "freebsd", "netbsd", "openbsd"};
  return ranges::any_of(systems, [&](const char* system) { return matches(pattern, system); });
}

/// Tries every name of a vendor's form, so that a GPU which is yet to come needs no new list.
bool can_name_architecture(const std::string& pattern) {
  for (int version = 0; version < 1000; ++version) {
    if (version >= 10 && matches(pattern, "sm_" + std::to_string(version)))
      return true;
    for (const char stepping : std::string_view{"0123456789abcdef"})
      if (matches(pattern, (version < 10 ? "gfx0" : "gfx") + std::to_string(version) + stepping))
        return true;
  }
  return matches(pattern, "emulated");
}

/// Returns the first word of the list that names nothing. A feature such as `xnack-` may follow a name.
std::optional<std::string> first_unknown(std::string_view list, bool (*can_name)(const std::string&)) {
  bool follows_name = false;
  for (const std::string& word : detail::words_of(list)) {
    const bool is_feature = follows_name && (word.starts_with("xnack") || word.starts_with("sramecc"));
    if (!is_feature && !can_name(word))
      return word;
    follows_name = true;
  }
  return std::nullopt;
}

} // namespace

const std::vector<Catch::TestCaseHandle>& all_cases() {
  return Catch::getRegistryHub().getTestCaseRegistry().getAllTests();
}

const TestPlatform& this_platform() {
  static const TestPlatform platform = TestPlatform::current();
  return platform;
}

std::optional<std::string> misspelling_in(const CaseFilter& filter) {
  if (const auto word = first_unknown(filter.operating_systems, can_name_system))
    return detail::message(
        "\"{}\" is no operating system; write linux, windows, darwin, macos, freebsd, netbsd or openbsd", {*word});
  if (const auto word = first_unknown(filter.architectures, can_name_architecture))
    return detail::message("\"{}\" is no architecture; write a name such as sm_90, gfx90a, gfx9* or emulated", {*word});
  return std::nullopt;
}

TaggedCase::TaggedCase(std::size_t case_number) : number{case_number} {
  for (const Catch::Tag& tag : info().tags) {
    const std::string text = detail::lower_case(std::string{tag.original}); // as Catch2 compares tags
    if (const auto category = category_of_tag(text))
      tagged.push_back(*category);
    keeps_memory |= text == "keeps_memory";
    for (const auto& [prefix, list] : {std::pair{std::string_view{"os:"}, &filter.operating_systems},
                                       {"arch:", &filter.architectures},
                                       {"known_bug:", &filter.known_bug_platforms}})
      if (text.starts_with(prefix))
        *list += (list->empty() ? "" : ",") + text.substr(prefix.size());
  }
}

const Catch::TestCaseInfo& TaggedCase::info() const { return all_cases().at(number).getTestCaseInfo(); }

std::vector<Category> TaggedCase::categories() const {
  if (ranges::find(tagged, Category::known_bug) != tagged.end() ||
      (!filter.known_bug_platforms.empty() && filter.category_on(this_platform()) == Category::known_bug))
    return {Category::known_bug};
  if (ranges::find(tagged, Category::benchmark) != tagged.end())
    return {Category::benchmark};
  return tagged.empty() ? std::vector{Category::quick} : tagged;
}

std::optional<std::string> TaggedCase::reason_not_to_run_here() const {
  if (filter.operating_systems.empty() && filter.architectures.empty())
    return std::nullopt;
  return filter.skip_reason(this_platform());
}

std::string TaggedCase::category_names(std::string_view separator) const {
  std::string names;
  for (const Category category : categories())
    names.append(names.empty() ? "" : separator).append(to_string(category));
  return names;
}

} // namespace weft
