module;
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/internal/catch_test_case_registry_impl.hpp>

#include <cstdlib>
#include <iostream>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;
import :case_tags;
import :child_process;
import :events;
import :failure_files;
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
                         : ranges::find(names, category, detail::parse_category) != names.end();
  }
};

Options& options() {
  static Options parsed;
  return parsed;
}

std::optional<std::string> skip_reason(const TaggedCase& one) {
  if (auto reason = one.reason_not_to_run_here())
    return reason;
  if (ranges::none_of(one.categories(), [](Category category) { return options().selects(category); }))
    return "it is in the category " + one.category_names(" and ");
  return std::nullopt;
}

/// A shuffled order differs between processes, so shards are then cut from the order of declaration.
bool is_shuffled(const Catch::Config& config) { return config.runOrder() == Catch::TestRunOrder::Randomized; }

/// For what runs no case: help, lists, and the complaints about a selection.
int leave_to_catch2(Catch::Session& session) {
  if (const Catch::Config& config = session.config(); config.shardCount() > 1 && is_shuffled(config)) {
    Catch::ConfigData data = session.configData();
    data.runOrder = Catch::TestRunOrder::Declared;
    session.useConfigData(data);
  }
  return session.run();
}

/// Returns the cases that the command line picks, in the order in which they run.
std::vector<TaggedCase> selected_cases(const Catch::Config& config) {
  const auto& sorted = Catch::getAllTestCasesSorted(config); // it refuses duplicates
  if (options().case_number >= 0) {
    check(options().case_number < std::ssize(sorted), "there is no case {}; this program has {}", options().case_number,
          sorted.size());
    return {TaggedCase{static_cast<std::size_t>(options().case_number)}};
  }
  std::map<const Catch::TestCaseInfo*, std::size_t> numbers;
  for (std::size_t number = 0; number < all_cases().size(); ++number)
    numbers[&all_cases()[number].getTestCaseInfo()] = number;
  std::set<const Catch::TestCaseInfo*> picked;
  for (const Catch::TestCaseHandle& handle :
       Catch::filterTests(is_shuffled(config) ? all_cases() : sorted, config.testSpec(), config))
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

/// Readies the process that is about to run a case.
void prepare_for(const TaggedCase& one, int width) {
  name_failures_after(one.info().name, width);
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
  std::_Exit(failed_status);
}

/// Returns how many of the cases it has started.
std::size_t run_in_this_process(const Catch::Config& config, const std::vector<TaggedCase>& cases, Report& report) {
  const std::vector<int> widths = wave_widths();
  std::size_t started = 0;
  LocalRun run{.case_numbers = {},
               .wishes = report.wishes(),
               .guards = options().guards,
               .checks_leaks = ranges::none_of(cases, &TaggedCase::keeps_memory),
               .sink = [&](std::string_view event) { report.replay(event); },
               .is_aborting = [&] { return report.failures_left() == 0; },
               .before_case =
                   [&](std::size_t number) {
                     const int width = widths[started++ % widths.size()];
                     prepare_for(TaggedCase{number}, width);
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
  return (started + widths.size() - 1) / widths.size();
}

/// Returns how many of the cases it has started.
std::size_t run_each_in_a_process(const Catch::Config& config, const std::vector<TaggedCase>& cases, Report& report,
                                  char** argv) {
  const ChildSinks sinks{.event = [&](std::string_view event) { report.replay(event); },
                         .output = [&](OutputChannel channel, std::string_view text) { report.print(channel, text); }};
  std::size_t started = 0;
  for (const TaggedCase& one : cases) {
    if (report.failures_left() == 0)
      break;
    ++started;
    for (const int width : wave_widths()) {
      const ChildOrder order{one.number, config.rngSeed(), report.wishes(), width, report.failures_left()};
      if (order.abort_after == 0)
        break;
      report.start_case(one.number, variant_of(width));
      std::cout << std::flush;
      if (const auto abnormal_end = run_child(argv, order, {options().time_limit, options().sanitizer}, sinks))
        report.fail(*abnormal_end);
      report.end_case();
    }
  }
  return started;
}

/// Returns the exit status.
int run_and_report(const Catch::Config& config, const std::vector<TaggedCase>& cases, char** argv) {
  Report report{config, {.strict = options().strict, .has_children = !options().no_isolation}};
  std::vector<TaggedCase> runnable;
  for (const TaggedCase& one : cases) {
    if (const auto misspelling = misspelling_in(one.filter)) {
      report.start_case(one.number);
      report.fail("in its tags, " + *misspelling);
    } else if (const auto reason = skip_reason(one)) {
      report.start_case(one.number);
      report.skip(*reason);
    } else {
      runnable.push_back(one);
    }
    report.end_case();
  }
  std::size_t started = 0;
  if (!runnable.empty() && report.failures_left() != 0)
    started = options().no_isolation ? run_in_this_process(config, runnable, report)
                                     : run_each_in_a_process(config, runnable, report, argv);
  for (const TaggedCase& one : std::span{runnable}.subspan(started))
    report.pass_over(one.number);
  for (const auto& match : config.testSpec().matchesByFilter(all_cases(), config))
    if (match.tests.empty())
      report.note_unmatched(match.name);
  return report.end();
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

/// A mistake in the emulation's variables leaves no devices, and cases that ask for one would be skipped.
void check_emulation_variables() {
  if (!Gpu::is_emulated)
    return;
  if (const auto device = try_call(current_device); !device && device.status().code() != ErrorCode::no_device)
    device.status().throw_if_failed();
}

void settle_options() {
  check_emulation_variables();
  Options& own = options();
  own.guards |= detail::environment_switch("WEFT_GUARDS", false);
  own.strict |= detail::environment_switch("WEFT_STRICT", false);
  for (const std::string& name : detail::words_of(own.categories))
    static_cast<void>(detail::parse_category(name));
  static_cast<void>(wave_widths());
  check_sanitizer_option();
  check(own.time_limit >= 0, "--time-limit takes seconds, or 0 for none, not {}", own.time_limit);
  if (!own.failure_folder.empty())
    save_failures_in(own.failure_folder);
}

int run_selected(Catch::Session& session, char** argv) {
  const Catch::ConfigData& data = session.configData();
  if (data.showHelp || data.libIdentify || data.listTests || data.listTags || data.listReporters || data.listListeners)
    return leave_to_catch2(session);
  const std::optional<Parent> parent = connect_to_parent();
  if (parent) {
    session.configData().rngSeed = parent->order.seed;
    session.configData().abortAfter = parent->order.abort_after;
  }
  settle_options();

  const bool tags_files = session.configData().filenamesAsTags;
  session.configData().filenamesAsTags = false;
  if (tags_files)
    for (const Catch::TestCaseHandle& handle : all_cases())
      const_cast<Catch::TestCaseInfo&>(handle.getTestCaseInfo()).addFilenameTag(); // Catch2's way varies by version

  const Catch::Config& config = session.config();
  if (parent) {
    const TaggedCase one{parent->order.case_number};
    prepare_for(one, parent->order.wave_width);
    run_cases(config, {{one.number},
                       parent->order.wishes,
                       options().guards,
                       !options().sanitizer.empty(),
                       !one.keeps_memory,
                       parent->sink});
    return 0; // the parent has the verdict
  }
  if (config.shardIndex() >= config.shardCount() || !config.testSpec().getInvalidSpecs().empty())
    return leave_to_catch2(session);
  const std::vector<TaggedCase> cases = selected_cases(config);
  if (options().list_for_ctest) {
    list_for_ctest(cases);
    return 0;
  }
  return cases.empty() ? leave_to_catch2(session) : run_and_report(config, cases, argv);
}

} // namespace

int run_catch2(int argc, char** argv) {
  Options& own = options();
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
  if (const auto misspelling = misspelling_in(filter))
    check(false, "skip_unless: {}", *misspelling);
  if (const auto reason = filter.skip_reason(this_platform()))
    SKIP(*reason);
  if (filter.category_on(this_platform()) == Category::known_bug && !options().selects(Category::known_bug))
    SKIP("it is in the category known_bug");
}

} // namespace weft
