module;
#include <catch2/benchmark/detail/catch_benchmark_stats.hpp>
#include <catch2/catch_config.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/internal/catch_context.hpp>
#include <catch2/reporters/catch_reporter_multi.hpp>

#include <iostream>
module weft.catch2;
import weft.prelude.standard;
import :case_output;
import :case_tags;
import :events;
import :report;
import :reporters;

namespace weft {
namespace {

/// How many more assertions of one kind the reporters are shown for a case. Some reporters keep them all in memory.
struct Allowance {
  std::int64_t assertions;
  std::int64_t bytes = std::int64_t{32} << 20;

  bool spend(const Catch::AssertionResult& result, const std::vector<Catch::MessageInfo>& messages) {
    if (assertions <= 0 || bytes <= 0)
      return false;
    --assertions;
    bytes -= std::ssize(result.m_resultData.message) + std::ssize(result.m_resultData.reconstructedExpression);
    for (const Catch::MessageInfo& message : messages)
      bytes -= static_cast<std::int64_t>(sizeof message + message.message.size());
    return true;
  }
};

const Catch::TestCaseInfo& info_of(std::size_t number) { return all_cases().at(number).getTestCaseInfo(); }

Catch::BenchmarkInfo next_benchmark(EventReader& event) {
  return {event.text(),           event.next<double>(), event.next<int>(),   event.next<unsigned>(),
          event.next<unsigned>(), event.next<double>(), event.next<double>()};
}

Catch::BenchmarkStats<> next_benchmark_stats(EventReader& event) {
  Catch::BenchmarkStats<> stats{next_benchmark(event), {}, {}, {}, {}, 0};
  const auto read = [&]<class T>(T& field) { field = event.next<T>(); };
  stats.samples.resize(event.next<std::size_t>());
  for (auto& sample : stats.samples)
    read(sample);
  read(stats.mean);
  read(stats.standardDeviation);
  read(stats.outliers);
  read(stats.outlierVariance);
  return stats;
}

} // namespace

class Report::State {
public:
  State(const Catch::Config& config, const ReportSetting& setting) : config_{config}, setting_{setting} {
    Catch::getCurrentMutableContext().setConfig(&config);
    add_reporters(*reporters_, config);
    reporters_->testRunStarting(Catch::TestRunInfo{config.name()});
  }

  void start_case(std::size_t number, std::string variant) {
    end_case();
    case_.emplace(Case{&info_of(number), std::move(variant)});
    output_.emplace(preferences().shouldRedirectStdOut);
    reporters_->testCaseStarting(*case_->info);
  }

  void replay(EventReader event) {
    switch (event.next<EventKind>()) {
    case EventKind::pass_starting: return start_pass();
    case EventKind::section_starting: {
      const Catch::SourceLineInfo place = next_place(event);
      return start_section({place, event.text()});
    }
    case EventKind::assertion: return replay_assertion(event);
    case EventKind::benchmark_preparing: return reporters_->benchmarkPreparing(kept(event.text()));
    case EventKind::benchmark_starting: return reporters_->benchmarkStarting(next_benchmark(event));
    case EventKind::benchmark_ended: return reporters_->benchmarkEnded(next_benchmark_stats(event));
    case EventKind::benchmark_failed: return reporters_->benchmarkFailed(kept(event.text()));
    case EventKind::section_ended: {
      const auto counts = event.next<Catch::Counts>();
      const auto seconds = event.next<double>();
      return end_section(counts, seconds, event.next<bool>());
    }
    case EventKind::pass_ended: return end_pass(event.next<Catch::Totals>());
    case EventKind::case_ended: case_->totals = event.next<Catch::Totals>(); return;
    case EventKind::generated: case_->generated.push_back(event.text()); return;
    case EventKind::inconclusive: {
      case_->is_inconclusive = true;
      const Catch::SourceLineInfo place = next_place(event);
      return add(setting_.strict ? Catch::ResultWas::ExplicitFailure : Catch::ResultWas::Warning, place, event.text());
    }
    case EventKind::problem: return add(Catch::ResultWas::ExplicitFailure, case_->info->lineInfo, event.text());
    case EventKind::finished: case_->has_finished = true; return;
    }
  }

  void print(OutputChannel channel, std::string_view text) { output_->write(channel, text); }

  void skip(const std::string& reason) {
    std::cerr << "SKIPPED: " << case_->info->name << ": " << reason << '\n';
    add(Catch::ResultWas::ExplicitSkip, case_->info->lineInfo, reason);
    case_->totals = Catch::Totals{};
    case_->has_finished = true;
  }

  void fail(const std::string& reason) {
    case_->abnormal_end = reason;
    add(Catch::ResultWas::ExplicitFailure, case_->info->lineInfo, reason);
  }

  void end_case() {
    if (!case_)
      return;
    if ((!case_->has_finished || !case_->totals) && case_->abnormal_end.empty())
      fail("its process ended before the case did");
    if (case_->unshown > 0)
      print(OutputChannel::error,
            detail::message("\n[weft: {} more assertions are counted, but not shown]\n", {case_->unshown}));
    output_->finish();
    close_pass();
    const Catch::Totals totals = totals_of_case();
    totals_ += totals;
    if (totals.testCases.failed > 0)
      failures_.push_back(case_->info->name + (case_->variant.empty() ? "" : ", " + case_->variant) +
                          (case_->abnormal_end.empty() ? "" : ": " + case_->abnormal_end));
    if (case_->is_inconclusive)
      inconclusive_.push_back(case_->info->name);
    const Catch::TestCaseInfo& info = *case_->info;
    case_.reset();
    PrintedText printed = output_->take_all();
    reporters_->testCaseEnded({info, totals, std::move(printed.out), std::move(printed.error), failures_left() == 0});
  }

  void pass_over(std::size_t number) {
    end_case();
    reporters_->skipTest(info_of(number));
  }

  void note_unmatched(const std::string& filter) {
    end_case();
    has_unmatched_filter_ = true;
    reporters_->noMatchingTestCases(filter);
  }

  int end() {
    end_case();
    reporters_->testRunEnded({Catch::TestRunInfo{config_.name()}, totals_, failures_left() == 0});
    reporters_.reset(); // some write their last bytes only now
    std::cout << std::flush;

    // On the error stream, which leaves a reporter's output as it is.
    for (const std::string& name : inconclusive_)
      std::cerr << "INCONCLUSIVE: " << name << ": an output of zeros would have passed too\n";
    for (const std::string& failure : failures_)
      std::cerr << "FAILED: " << failure << '\n';
    const std::uint64_t passed = totals_.testCases.passed + totals_.testCases.failedButOk;
    std::cerr << detail::message(
        "{} passed, {} failed, {} skipped{}\n",
        {passed, failures_.size(), totals_.testCases.skipped,
         inconclusive_.empty() ? "" : detail::message(", {} inconclusive", {inconclusive_.size()})});
    return exit_status();
  }

  [[nodiscard]] const Catch::ReporterPreferences& preferences() const { return reporters_->getPreferences(); }

  [[nodiscard]] int failures_left() const {
    if (config_.abortAfter() < 0)
      return -1;
    const std::uint64_t failed = totals_.assertions.failed + (case_ ? totals_of_case().assertions.failed : 0);
    return std::cmp_less(failed, config_.abortAfter()) ? config_.abortAfter() - static_cast<int>(failed) : 0;
  }

private:
  /// With the counts as they were when it started.
  struct OpenPart {
    Catch::SectionInfo section;
    Catch::Counts replayed;
    Catch::Counts added;
  };

  struct Case {
    const Catch::TestCaseInfo* info;
    std::string variant;         ///< What tells it from other runs of the same case.
    Catch::Counts replayed = {}; ///< The case's own assertions that have arrived.
    Catch::Counts added = {};    ///< The runner's.
    std::uint64_t passes = 0;
    std::optional<OpenPart> pass = {};
    std::vector<OpenPart> sections = {};
    std::vector<std::string> generated = {};
    std::optional<Catch::Totals> pass_totals = {}; ///< As the case's process counted them, once the pass has ended.
    std::optional<Catch::Totals> totals = {};      ///< Likewise for the case.
    Allowance failures = {.assertions = 10'000};
    Allowance warnings = {.assertions = 10'000}; ///< And skips.
    Allowance successes = {.assertions = 100'000};
    std::uint64_t unshown = 0;
    std::string abnormal_end = {};
    bool has_finished = false;
    bool is_inconclusive = false;
  };

  const std::string& kept(std::string text) { return *texts_.insert(std::move(text)).first; }

  Catch::SourceLineInfo next_place(EventReader& event) {
    return {kept(event.text()).c_str(), event.next<std::size_t>()};
  }

  [[nodiscard]] Catch::Totals totals_of_case() const {
    Catch::Totals totals = case_->totals.value_or(Catch::Totals{case_->replayed, {}});
    totals.assertions += case_->added;
    if (case_->added.failed > 0)
      totals.testCases = {.failed = 1};
    else if (case_->added.skipped > 0)
      totals.testCases = {.skipped = 1};
    return totals;
  }

  [[nodiscard]] int exit_status() const {
    if (has_unmatched_filter_ && config_.warnAboutUnmatchedTestSpecs())
      return unmatched_status;
    if (!failures_.empty())
      return failed_status;
    if (totals_.testCases.total() > totals_.testCases.skipped || config_.zeroTestsCountAsSuccess())
      return 0;
    return totals_.testCases.total() == 0 ? nothing_ran_status : skipped_status;
  }

  [[nodiscard]] Catch::SectionInfo whole_case() const { return {case_->info->lineInfo, case_->info->name}; }

  void start_pass() {
    close_pass();
    case_->generated.assign(case_->variant.empty() ? 0 : 1, case_->variant);
    case_->pass = OpenPart{whole_case(), case_->replayed, case_->added};
    reporters_->testCasePartialStarting(*case_->info, case_->passes);
    if (!setting_.has_children)
      output_->capture_own_streams();
  }

  /// The reporters hear of it only from `close_pass`, so that the last pass has all that is printed after it too.
  void end_pass(const Catch::Totals& totals) {
    close_sections();
    case_->pass_totals = totals;
  }

  void close_pass() {
    if (!case_->pass)
      return;
    close_sections();
    Catch::Totals totals =
        std::exchange(case_->pass_totals, {}).value_or(Catch::Totals{case_->replayed - case_->pass->replayed, {}});
    totals.assertions += case_->added - case_->pass->added;
    PrintedText printed = output_->take_pass();
    reporters_->testCasePartialEnded({*case_->info, totals, std::move(printed.out), std::move(printed.error), false},
                                     case_->passes);
    case_->pass.reset();
    ++case_->passes;
  }

  /// Ends whatever a process left open.
  void close_sections() {
    while (!case_->sections.empty())
      end_section(case_->replayed - case_->sections.back().replayed, 0, false);
  }

  void start_section(const Catch::SectionInfo& section) {
    case_->sections.push_back({section, case_->replayed, case_->added});
    reporters_->sectionStarting(section);
  }

  void end_section(Catch::Counts counts, double seconds, bool lacks_assertions) {
    if (case_->sections.empty())
      return;
    counts += case_->added - case_->sections.back().added;
    reporters_->sectionEnded({std::move(case_->sections.back().section), counts, seconds, lacks_assertions});
    case_->sections.pop_back();
  }

  void replay_assertion(EventReader& event) {
    const Catch::AssertionInfo info{kept(event.text()), next_place(event), kept(event.text()),
                                    event.next<Catch::ResultDisposition::Flags>()};
    Catch::AssertionResultData data{event.next<Catch::ResultWas::OfType>(), Catch::LazyExpression{false}};
    data.message = event.text();
    data.reconstructedExpression = event.text();
    std::vector<Catch::MessageInfo> messages;
    for (auto count = event.next<std::size_t>(); count > 0; --count) {
      messages.push_back({kept(event.text()), next_place(event), event.next<Catch::ResultWas::OfType>()});
      messages.back().message = event.text();
    }
    report({info, std::move(data)}, std::move(messages), case_->replayed);
  }

  /// Adds an assertion of the runner's own, where the case stands now.
  void add(Catch::ResultWas::OfType type, const Catch::SourceLineInfo& place, const std::string& text) {
    if (!case_->pass)
      start_pass();
    if (case_->sections.empty())
      start_section(whole_case());
    Catch::AssertionResultData data{type, Catch::LazyExpression{false}};
    data.message = wrapped(text);
    const char* const macro = type == Catch::ResultWas::Warning        ? "WARN"
                              : type == Catch::ResultWas::ExplicitSkip ? "SKIP"
                                                                       : "FAIL";
    report({{macro, place, "", Catch::ResultDisposition::ContinueOnFailure}, std::move(data)}, {}, case_->added);
  }

  /// Why a process ended is always shown, whatever came before.
  bool is_shown(const Catch::AssertionResult& result, const std::vector<Catch::MessageInfo>& messages) {
    if (!case_->abnormal_end.empty() || result.getResultType() == Catch::ResultWas::FatalErrorCondition)
      return true;
    Allowance& allowance = result.getResultType() == Catch::ResultWas::Ok ? case_->successes
                           : result.isOk()                                ? case_->warnings
                                                                          : case_->failures;
    return allowance.spend(result, messages);
  }

  void report(const Catch::AssertionResult& result, std::vector<Catch::MessageInfo> messages, Catch::Counts& counts) {
    if (result.getResultType() == Catch::ResultWas::Ok)
      ++counts.passed;
    else if (result.getResultType() == Catch::ResultWas::ExplicitSkip)
      ++counts.skipped;
    else if (!result.isOk())
      ++counts.failed;
    if (!is_shown(result, messages)) {
      ++case_->unshown;
      return;
    }
    if (result.getResultType() != Catch::ResultWas::Ok)
      for (const std::string& text : case_->generated) {
        messages.emplace_back("GENERATE", result.getSourceInfo(), Catch::ResultWas::Info);
        messages.back().message = text;
      }
    reporters_->assertionStarting(result.m_info);
    Catch::Totals so_far = totals_;
    so_far.assertions += case_->replayed;
    so_far.assertions += case_->added;
    reporters_->assertionEnded({result, messages, so_far});
  }

  const Catch::Config& config_;
  ReportSetting setting_;
  std::set<std::string> texts_; ///< Reporters refer to file names and expressions until they are destroyed.
  Catch::Detail::unique_ptr<Catch::MultiReporter> reporters_ =
      Catch::Detail::make_unique<Catch::MultiReporter>(&config_);
  Catch::Totals totals_;
  std::optional<Case> case_;
  std::optional<CaseOutput> output_; ///< Of the latest case.
  bool has_unmatched_filter_ = false;
  std::vector<std::string> failures_;
  std::vector<std::string> inconclusive_;
};

Report::Report(const Catch::Config& config, const ReportSetting& setting)
    : state_{std::make_unique<State>(config, setting)} {}
Report::~Report() = default;

ReporterWishes Report::wishes() const {
  const Catch::ReporterPreferences& wanted = state_->preferences();
  return {wanted.shouldReportAllAssertions, wanted.shouldRedirectStdOut};
}

int Report::failures_left() const { return state_->failures_left(); }
void Report::start_case(std::size_t number, std::string variant) { state_->start_case(number, std::move(variant)); }
void Report::replay(std::string_view event) { state_->replay(EventReader{event}); }
void Report::print(OutputChannel channel, std::string_view text) { state_->print(channel, text); }
void Report::skip(const std::string& reason) { state_->skip(reason); }
void Report::fail(const std::string& reason) { state_->fail(reason); }
void Report::end_case() { state_->end_case(); }
void Report::pass_over(std::size_t number) { state_->pass_over(number); }
void Report::note_unmatched(const std::string& filter) { state_->note_unmatched(filter); }
int Report::end() { return state_->end(); }

std::string wrapped(std::string_view text) {
  constexpr std::size_t width = 76; // Catch2 indents by two, within 79 columns
  std::string lines{text};
  std::size_t line = 0;
  std::size_t space = 0;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (lines[at] == '\n')
      line = at + 1;
    else if (lines[at] == ' ')
      space = at;
    if (at >= line + width && space > line) {
      lines[space] = '\n';
      line = space + 1;
    }
  }
  return lines;
}

} // namespace weft
