module;
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <catch2/internal/catch_test_case_registry_impl.hpp>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <sys/prctl.h>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

constexpr int skipped_status = 4; // Catch2's, when every case was skipped
constexpr const char* case_variable = "WEFT_CHILD_CASE";
constexpr const char* seed_variable = "WEFT_CHILD_SEED";

struct Options {
  std::string categories;
  std::string failure_folder;
  double time_limit = 600;
  bool no_isolation = false;
  bool guards = false;
  bool list_for_ctest = false;

  /// Without a list, everything but known bugs runs.
  [[nodiscard]] bool selects(Category category) const {
    const auto names = detail::words_of(categories);
    return names.empty() ? category != Category::known_bug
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

struct TaggedCase {
  std::string name;
  CaseFilter filter;
  std::vector<Category> tagged;
  bool keeps_memory = false;

  explicit TaggedCase(const Catch::TestCaseInfo& info) : name{info.name} {
    for (const Catch::Tag& tag : info.tags) {
      const std::string text{tag.original};
      if (const auto category = try_call(parse_category, text))
        tagged.push_back(category.value());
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

  /// Returns the test specification that matches this case alone.
  [[nodiscard]] std::string specification() const {
    std::string escaped;
    for (const char letter : name)
      escaped.append(std::string_view{"\\,[]*\"~"}.find(letter) != std::string_view::npos ? "\\" : "") += letter;
    return name.starts_with('-') ? "\\" + escaped : escaped;
  }
};

/// Tracks what every device's default resource gives out, and hears of misuse.
class MemoryWatch {
public:
  explicit MemoryWatch(bool guards) {
    set_misuse_handler([this](const std::string& message) {
      const std::scoped_lock lock{mutex_};
      misuse_ += message + "\n";
    });
    if (guards)
      guards_.emplace();
    for (const int device : ranges::views::indices(device_count())) {
      const ScopedDevice scope{device};
      set_default_resource<DeviceSpace>(trackers_.emplace_back(default_resource()));
    }
  }

  std::string problems(bool leaks_too) {
    const std::scoped_lock lock{mutex_};
    std::string text = std::exchange(misuse_, {});
    for (const auto& tracker : trackers_)
      if (const std::string leaks = tracker.leak_report(); leaks_too && !leaks.empty())
        text += "device memory was leaked; tag the case [keeps_memory] if that is meant:\n" + leaks;
    return text;
  }

private:
  std::mutex mutex_;
  std::string misuse_;
  std::optional<ScopedGuards> guards_;
  std::deque<TrackingResource<ResourceRef<DeviceSpace>>> trackers_;
};

int run_in_this_process(Catch::Session& session, const std::vector<TaggedCase>& cases) {
  Catch::ConfigData data = session.configData();
  data.shardCount = 1; // the cases are those of one shard already
  data.shardIndex = 0;
  data.testsOrTags = {""};
  for (const TaggedCase& one : cases)
    data.testsOrTags[0] += (&one == cases.data() ? "" : ",") + one.specification();
  session.useConfigData(data);

  static auto* const watch = new MemoryWatch{options().guards}; // static tensors are freed through it
  const int status = session.run();
  std::string problems;
  for (const int device : ranges::views::indices(device_count()))
    if (const auto finished = try_call([&] { default_stream(device).synchronize(); }); !finished)
      problems += finished.status().message() + "\n";
  problems += watch->problems(ranges::none_of(cases, &TaggedCase::keeps_memory));
  set_misuse_handler({});
  if (problems.empty())
    return status;
  std::cout << "FAILED after the last check: " << problems << std::flush;
  return 1;
}

int run_each_in_a_process(Catch::Session& session, const std::vector<TaggedCase>& cases, std::size_t skipped,
                          char** argv) {
  std::size_t passed = 0;
  std::vector<std::string> failures;
  for (const TaggedCase& one : cases) {
    if (const int most = session.configData().abortAfter; most > 0 && std::ssize(failures) >= most)
      break;
    std::cout << std::flush;
    const ChildOutcome outcome = run_child(argv,
                                           {std::format("{}={}", case_variable, one.name),
                                            std::format("{}={}", seed_variable, session.configData().rngSeed)},
                                           options().time_limit);
    if (outcome.exit_status == 0)
      ++passed;
    else if (outcome.exit_status == skipped_status)
      ++skipped;
    else
      failures.push_back(one.name + (outcome.abnormal_end.empty() ? "" : ": " + outcome.abnormal_end));
  }
  // On the error stream, which leaves a reporter's output as it is.
  for (const std::string& failure : failures)
    std::cerr << "FAILED: " << failure << '\n';
  std::cerr << std::format("{} passed, {} failed, {} skipped\n", passed, failures.size(), skipped);
  return !failures.empty() ? 1 : passed == 0 ? skipped_status : 0;
}

void list_for_ctest(const std::vector<TaggedCase>& cases) {
  const auto quoted = [](const std::string& text) {
    std::string fence = "=";
    while ((text + "]").find("]" + fence + "]") != std::string::npos)
      fence += '=';
    return "[" + fence + "[" + text + "]" + fence + "]";
  };
  const std::string program = quoted(std::filesystem::canonical("/proc/self/exe").string());
  for (const TaggedCase& one : cases)
    std::cout << std::format(
        "add_test({0} {1} {2})\nset_tests_properties({0} PROPERTIES LABELS {3} SKIP_RETURN_CODE {4} "
        "SKIP_REGULAR_EXPRESSION \"no usable GPU: this program\")\n",
        quoted(one.name), program, quoted(one.specification()), quoted(one.category_names(";")), skipped_status);
}

int run_selected(Catch::Session& session, char** argv) {
  const char* const child_case = std::getenv(case_variable);
  const std::optional<std::string> only = child_case != nullptr ? std::optional<std::string>{child_case} : std::nullopt;
  if (const char* const seed = std::getenv(seed_variable); only && seed != nullptr) {
    session.configData().rngSeed = static_cast<std::uint32_t>(std::strtoul(seed, nullptr, 10));
    unsetenv(case_variable);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  for (const std::string& name : detail::words_of(options().categories))
    static_cast<void>(parse_category(name));

  const bool tags_files = session.configData().filenamesAsTags;
  session.configData().filenamesAsTags = false;
  if (tags_files)
    for (const Catch::TestCaseHandle& handle : Catch::getAllTestCasesSorted(session.config()))
      const_cast<Catch::TestCaseInfo&>(handle.getTestCaseInfo()).addFilenameTag(); // Catch2's way varies by version

  const Catch::Config& config = session.config();
  if (config.warnAboutUnmatchedTestSpecs())
    for (const auto& match : config.testSpec().matchesByFilter(Catch::getAllTestCasesSorted(config), config))
      check(!match.tests.empty(), "no case matches {}", match.name);

  std::vector<TaggedCase> cases;
  std::size_t skipped = 0;
  for (const Catch::TestCaseHandle& handle :
       Catch::filterTests(Catch::getAllTestCasesSorted(config), config.testSpec(), config)) {
    TaggedCase one{handle.getTestCaseInfo()};
    if (only || options().list_for_ctest) {
      if (!only || one.name == only)
        cases.push_back(std::move(one));
    } else if (const auto reason = one.skip_reason()) {
      std::cerr << "SKIPPED: " << one.name << ": " << *reason << '\n';
      ++skipped;
    } else {
      cases.push_back(std::move(one));
    }
  }

  if (options().list_for_ctest)
    return list_for_ctest(cases), 0;
  if (cases.empty())
    return skipped > 0 ? skipped_status : session.run(); // Catch2 says that nothing matched
  return only || options().no_isolation ? run_in_this_process(session, cases)
                                        : run_each_in_a_process(session, cases, skipped, argv);
}

} // namespace

int run_catch2(int argc, char** argv) {
  Options& own = options();
  if (const char* const guards = std::getenv("WEFT_GUARDS"))
    own.guards = std::string_view{guards} == "1";
  if (const char* const categories = std::getenv("WEFT_CATEGORY"))
    own.categories = categories;

  using Catch::Clara::Opt;
  Catch::Session session;
  session.cli(session.cli() | Opt(own.categories, "list")["--category"]("run only these categories") |
              Opt(own.time_limit, "seconds")["--time-limit"]("fail a case that runs longer (default 600; 0 is none)") |
              Opt(own.no_isolation)["--no-isolation"]("run all cases in this process") |
              Opt(own.guards)["--guards"]("put red zones around every device tensor") |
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
  check(filter.category == Category::quick, "skip_unless: cases are chosen before they run, so tag this one [{}]",
        filter.category);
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
