module;
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <catch2/interfaces/catch_interfaces_registry_hub.hpp>
#include <catch2/interfaces/catch_interfaces_testcase.hpp>
#include <catch2/internal/catch_test_case_registry_impl.hpp>

#include <cstdlib>
#include <iostream>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;
import :child_process;
import :events;
import :relay;
import :report;

namespace weft {
namespace {

struct Options {
  std::string categories;
  std::string failure_folder;
  std::string waves;
  std::string sanitizer;
  double time_limit = 600;
  bool no_isolation = false;
  bool guards = false;
  bool strict = false;
  bool list_for_ctest = false;
  long case_number = -1;

  /// Without a list, everything but known bugs and benchmarks runs.
  [[nodiscard]] bool selects(Category category) const {
    const auto names = detail::words_of(categories);
    return names.empty() ? category != Category::known_bug && category != Category::benchmark
                         : ranges::find(names, category, parse_category) != names.end();
  }
};

Options& options() {
  static Options parsed;
  return parsed;
}

const TestPlatform& this_platform() {
  static const TestPlatform platform = TestPlatform::current();
  return platform;
}

/// In the order of declaration, in which a case's number is its identity.
const std::vector<Catch::TestCaseHandle>& all_cases() {
  return Catch::getRegistryHub().getTestCaseRegistry().getAllTests();
}

/// A plain `[benchmark]` names none: many programs have that tag of their own, and its cases must not stop running.
std::optional<Category> category_of_tag(std::string_view tag) {
  if (detail::lower_case(tag) == "category:benchmark")
    return Category::benchmark;
  const auto category = try_call(parse_category, tag);
  return category && category.value() != Category::benchmark ? std::optional{category.value()} : std::nullopt;
}

struct TaggedCase {
  std::size_t number;
  CaseFilter filter;
  std::vector<Category> tagged;
  bool keeps_memory = false;

  [[nodiscard]] const Catch::TestCaseInfo& info() const { return all_cases().at(number).getTestCaseInfo(); }

  explicit TaggedCase(std::size_t case_number) : number{case_number} {
    for (const Catch::Tag& tag : info().tags) {
      const std::string text{tag.original};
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

  // The GPU is not woken unless a tag asks about it.
  [[nodiscard]] std::vector<Category> categories() const {
    if (ranges::find(tagged, Category::known_bug) != tagged.end() ||
        (!filter.known_bug_platforms.empty() && filter.category_on(this_platform()) == Category::known_bug))
      return {Category::known_bug};
    if (ranges::find(tagged, Category::benchmark) != tagged.end())
      return {Category::benchmark};
    return tagged.empty() ? std::vector{Category::quick} : tagged;
  }
  [[nodiscard]] std::string category_names(std::string_view separator) const {
    std::string names;
    for (const Category category : categories())
      names.append(names.empty() ? "" : separator).append(to_string(category));
    return names;
  }
  [[nodiscard]] std::optional<std::string> skip_reason() const {
    if (!filter.operating_systems.empty() || !filter.architectures.empty())
      if (auto reason = filter.skip_reason(this_platform()))
        return reason;
    if (ranges::none_of(categories(), [](Category category) { return options().selects(category); }))
      return "it is in the category " + category_names(" and ");
    return std::nullopt;
  }
};

/// Returns the cases that the command line picks, in the order in which they run.
std::vector<TaggedCase> selected_cases(const Catch::Config& config) {
  const auto& sorted = Catch::getAllTestCasesSorted(config); // it refuses duplicates
  if (options().case_number >= 0) {
    check(options().case_number < std::ssize(sorted), "there is no case {}; this program has {}", options().case_number,
          sorted.size());
    return {TaggedCase{static_cast<std::size_t>(options().case_number)}};
  }
  for (const std::string& invalid : config.testSpec().getInvalidSpecs())
    check(false, "the filter {} is invalid", invalid);
  if (config.warnAboutUnmatchedTestSpecs())
    for (const auto& match : config.testSpec().matchesByFilter(sorted, config))
      check(!match.tests.empty(), "no case matches {}", match.name);

  // Shards are cut from the order of declaration, which is the same in every process. A shuffled order is not.
  std::map<const Catch::TestCaseInfo*, std::size_t> numbers;
  for (std::size_t number = 0; number < all_cases().size(); ++number)
    numbers[&all_cases()[number].getTestCaseInfo()] = number;
  std::set<const Catch::TestCaseInfo*> picked;
  for (const Catch::TestCaseHandle& handle : Catch::filterTests(all_cases(), config.testSpec(), config))
    picked.insert(&handle.getTestCaseInfo());
  std::vector<TaggedCase> cases;
  for (const Catch::TestCaseHandle& handle : sorted)
    if (picked.contains(&handle.getTestCaseInfo()))
      cases.emplace_back(numbers.at(&handle.getTestCaseInfo()));
  return cases;
}

/// Returns the widths at which each case runs. 0 leaves the width as it is.
std::vector<int> wave_widths() {
  std::vector<int> widths;
  for (const std::string& word : detail::words_of(options().waves)) {
    check(word == "32" || word == "64", "--waves takes 32, 64 or both, not {}", word);
    widths.push_back(word == "32" ? 32 : 64);
  }
  return widths.empty() || !Gpu::is_emulated ? std::vector{0} : widths;
}

void use_wave_width(int width) {
  if (width == 0)
    return;
  EmulationOptions emulation = emulation_options();
  emulation.wave = width;
  set_emulation_options(emulation);
}

std::string variant_of(int width) { return width == 0 ? "" : detail::message("with waves of {}", {width}); }

/// The report of the cases that are running in this process, if any are.
Report* unfinished_report = nullptr;

void end_report_early(const char* reason) {
  Report* const report = std::exchange(unfinished_report, nullptr);
  report->fail(reason);
  report->end();
}

void refuse_exit() {
  if (unfinished_report == nullptr)
    return;
  end_report_early("it ended the process");
  std::_Exit(1);
}

void run_in_this_process(const Catch::Config& config, const std::vector<TaggedCase>& cases, Report& report) {
  const std::vector<int> widths = wave_widths();
  std::size_t started = 0;
  LocalRun run{.case_numbers = {},
               .wishes = report.wishes(),
               .guards = options().guards,
               .checks_leaks = ranges::none_of(cases, &TaggedCase::keeps_memory),
               .sink = [&](std::string_view event) { report.replay(event); },
               .before_case =
                   [&](std::size_t number) {
                     const int width = widths[started++ % widths.size()];
                     use_wave_width(width);
                     report.start_case(number, variant_of(width));
                   },
               .before_dying = [] { end_report_early("it crashed"); }};
  for (const TaggedCase& one : cases)
    run.case_numbers.insert(run.case_numbers.end(), widths.size(), one.number);
  check(std::atexit(refuse_exit) == 0 && std::at_quick_exit(refuse_exit) == 0, "cannot watch for a case that exits");
  unfinished_report = &report;
  const auto outcome = try_call(run_cases, config, run);
  unfinished_report = nullptr;
  outcome.status().throw_if_failed();
}

void run_each_in_a_process(const Catch::Config& config, const std::vector<TaggedCase>& cases, Report& report,
                           char** argv) {
  const auto replay = [&](std::string_view event) { report.replay(event); };
  for (const TaggedCase& one : cases)
    for (const int width : wave_widths()) {
      if (config.abortAfter() > 0 && !std::cmp_less(report.failed_cases(), config.abortAfter()))
        return;
      report.start_case(one.number, variant_of(width));
      std::cout << std::flush;
      if (const auto abnormal_end = run_child(argv, {one.number, config.rngSeed(), report.wishes(), width},
                                              {options().time_limit, options().sanitizer}, replay))
        report.fail(*abnormal_end);
      report.end_case();
    }
}

void list_for_ctest(const std::vector<TaggedCase>& cases) {
  const auto quoted = [](const std::string& text) {
    std::string fence = "=";
    while ((text + "]").find("]" + fence + "]") != std::string::npos)
      fence += '=';
    return "[" + fence + "[" + text + "]" + fence + "]";
  };
  const std::string program = quoted(std::filesystem::canonical("/proc/self/exe").string());
  std::map<std::string, int> uses;
  for (const TaggedCase& one : cases)
    ++uses[one.info().name];
  for (const TaggedCase& one : cases) {
    // CTest needs a name for each.
    const std::string name =
        uses[one.info().name] == 1 ? one.info().name : detail::message("{} (case {})", {one.info().name, one.number});
    std::cout << detail::message(
        "add_test({} {} --case-number {})\nset_tests_properties({} PROPERTIES LABELS {} SKIP_RETURN_CODE {} "
        "SKIP_REGULAR_EXPRESSION \"no usable GPU: this program\")\n",
        {quoted(name), program, one.number, quoted(name), quoted(one.category_names(";")), skipped_status});
  }
}

void check_sanitizer_option() {
  const std::string& tool = options().sanitizer;
  if (tool.empty())
    return;
  check(tool == "memcheck" || tool == "racecheck" || tool == "initcheck" || tool == "synccheck",
        "--sanitizer takes memcheck, racecheck, initcheck or synccheck, not {}", tool);
  check(!options().no_isolation, "--sanitizer needs a process for each case, so it does not go with --no-isolation");
  check(Gpu::name == "nvidia", "--sanitizer is for the nvidia platform, and this is {}", Gpu::name);
}

int run_selected(Catch::Session& session, char** argv) {
  const std::optional<Parent> parent = connect_to_parent();
  if (parent)
    session.configData().rngSeed = parent->order.seed;
  for (const std::string& name : detail::words_of(options().categories))
    static_cast<void>(parse_category(name));
  static_cast<void>(wave_widths());
  check_sanitizer_option();

  const bool tags_files = session.configData().filenamesAsTags;
  session.configData().filenamesAsTags = false;
  if (tags_files)
    for (const Catch::TestCaseHandle& handle : all_cases())
      const_cast<Catch::TestCaseInfo&>(handle.getTestCaseInfo()).addFilenameTag(); // Catch2's way varies by version

  const Catch::Config& config = session.config();
  if (parent) {
    const TaggedCase one{parent->order.case_number};
    use_wave_width(parent->order.wave_width);
    run_cases(config, {{one.number}, parent->order.wishes, options().guards, !one.keeps_memory, parent->sink});
    return 0; // the parent has the verdict
  }
  const std::vector<TaggedCase> cases = selected_cases(config);
  if (options().list_for_ctest) {
    list_for_ctest(cases);
    return 0;
  }
  if (cases.empty())
    return session.run(); // Catch2 says that nothing matched

  Report report{config, options().strict};
  std::vector<TaggedCase> runnable;
  for (const TaggedCase& one : cases)
    if (const auto reason = one.skip_reason()) {
      report.start_case(one.number);
      report.skip(*reason);
    } else {
      runnable.push_back(one);
    }
  if (!options().no_isolation)
    run_each_in_a_process(config, runnable, report, argv);
  else if (!runnable.empty())
    run_in_this_process(config, runnable, report);
  return report.end();
}

} // namespace

int run_catch2(int argc, char** argv) {
  Options& own = options();
  if (const char* const guards = std::getenv("WEFT_GUARDS"))
    own.guards = std::string_view{guards} == "1";
  if (const char* const strict = std::getenv("WEFT_STRICT"))
    own.strict = std::string_view{strict} == "1";
  if (const char* const categories = std::getenv("WEFT_CATEGORY"))
    own.categories = categories;
  if (const char* const waves = std::getenv("WEFT_WAVES"))
    own.waves = waves;
  if (const char* const sanitizer = std::getenv("WEFT_SANITIZER"))
    own.sanitizer = sanitizer;

  using Catch::Clara::Opt;
  Catch::Session session;
  session.cli(
      session.cli() | Opt(own.categories, "list")["--category"]("run only these categories") |
      Opt(own.time_limit, "seconds")["--time-limit"]("fail a case that runs longer (default 600; 0 is none)") |
      Opt(own.no_isolation)["--no-isolation"]("run all cases in this process") |
      Opt(own.guards)["--guards"]("put red zones around every device tensor") |
      Opt(own.strict)["--strict"]("fail a comparison that an output of zeros would have passed") |
      Opt(own.waves, "32,64")["--waves"]("on the emulation, run each case at each of these wave widths") |
      Opt(own.sanitizer, "tool")["--sanitizer"]("run each case under this tool of compute-sanitizer, without pools") |
      Opt(own.case_number, "number")["--case-number"]("run this case alone, counted from 0 as declared") |
      Opt(own.failure_folder, "folder")["--save-failures"]("save a picture and both tensors of each mismatch") |
      Opt(own.list_for_ctest)["--list-for-ctest"]("print the cases as a CTest script"));
  if (const int status = session.applyCommandLine(argc, argv); status != 0)
    return status;
  const Catch::ConfigData& data = session.configData();
  if (data.showHelp || data.libIdentify || data.listTests || data.listTags || data.listReporters || data.listListeners)
    return session.run();

  detail::set_skip_handler([](const std::string& reason) { SKIP(reason); });
  const auto status = try_call(run_selected, session, argv);
  if (!status)
    std::cerr << "error: " << status.status().message() << '\n';
  return status ? status.value() : 1;
}

Seed test_seed(std::uint64_t sequence) { return {Catch::getSeed(), sequence}; }

void skip_unless(const CaseFilter& filter) {
  check(filter.category == Category::quick, "skip_unless: cases are chosen before they run, so tag this one [{}{}]",
        filter.category == Category::benchmark ? "category:" : "", filter.category);
  if (const auto reason = filter.skip_reason(this_platform()))
    SKIP(*reason);
  if (filter.category_on(this_platform()) == Category::known_bug && !options().selects(Category::known_bug))
    SKIP("it is in the category known_bug");
}

void save_text(const std::string& path, const std::string& text) {
  std::ofstream file{path};
  check(!(file << text << std::flush).fail(), "cannot save {}", path);
}

std::optional<std::string> next_failure_path() {
  if (options().failure_folder.empty())
    return std::nullopt;
  static std::mutex mutex;
  static TestNames names;
  const std::scoped_lock lock{mutex};

  std::string title = Catch::getResultCapture().getCurrentTestName().substr(0, 150);
  std::erase(title, '*');
  return (std::filesystem::path{options().failure_folder} / names.make(title)).string();
}

} // namespace weft
