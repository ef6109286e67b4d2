// Runs cases, checks what their assertions cannot see, and turns all that happens into events.
module;
#include <catch2/benchmark/detail/catch_benchmark_stats.hpp>
#include <catch2/catch_config.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/interfaces/catch_interfaces_registry_hub.hpp>
#include <catch2/interfaces/catch_interfaces_reporter_factory.hpp>
#include <catch2/interfaces/catch_interfaces_testcase.hpp>
#include <catch2/internal/catch_context.hpp>
#include <catch2/internal/catch_reporter_registry.hpp>
#include <catch2/internal/catch_run_context.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_multi.hpp>

#include <cstdio>
module weft.catch2;
import weft.prelude.standard;
import :case_tags;
import :events;
import :memory_watch;
import :relay;

namespace weft {
namespace {

/// Between two assertions. More would change no verdict.
constexpr std::size_t most_waiting_notes = 1000;

/// What matchers and generators leave for the relay.
struct Notes {
  static Notes& instance() {
    static auto* const notes = new Notes;
    return *notes;
  }

  std::mutex mutex;
  std::vector<std::string> inconclusive;
  const EventSink* sink = nullptr; ///< Null outside weft's runner.
};

std::string_view view_of(const Catch::StringRef& text) { return {text.data(), text.size()}; }

void put_place(EventWriter& event, const Catch::SourceLineInfo& place) { event << place.file << place.line; }

void put_benchmark(EventWriter& event, const Catch::BenchmarkInfo& info) {
  event << info.name << info.estimatedDuration << info.iterations << info.samples << info.resamples
        << info.clockResolution << info.clockCost;
}

void send_problem(const EventSink& sink, const std::string& text) {
  if (!text.empty())
    sink((EventWriter{EventKind::problem} << text).bytes());
}

void send_inconclusive(const EventSink& sink, const Catch::SourceLineInfo& place) {
  Notes& notes = Notes::instance();
  std::unique_lock lock{notes.mutex};
  const std::vector<std::string> reports = std::exchange(notes.inconclusive, {});
  lock.unlock();
  for (const std::string& report : reports) {
    EventWriter event{EventKind::inconclusive};
    put_place(event, place);
    sink((event << report).bytes());
  }
}

/// It leaves the case's output alone: Catch2 would hold all of it in this process, and lose it in a crash.
class Relay final : public Catch::EventListenerBase {
public:
  Relay(const Catch::IConfig* config, const LocalRun& run) : EventListenerBase{config}, run_{run} {
    m_preferences.shouldReportAllAssertions = true; // any may be an inconclusive one
  }

  void testCasePartialStarting(const Catch::TestCaseInfo&, std::uint64_t) override {
    send(EventWriter{EventKind::pass_starting});
    for (int device = 0; run_.guards && device < device_count(); ++device)
      send_problem(run_.sink, try_call([&] {
                                poison_shared_memory(default_stream(device));
                                detail::StreamPoint{default_stream(device)}.synchronize();
                              })
                                  .status()
                                  .message());
  }

  void sectionStarting(const Catch::SectionInfo& section) override {
    ++depth_;
    EventWriter event{EventKind::section_starting};
    put_place(event, section.lineInfo);
    send(event << section.name);
  }

  void assertionEnded(const Catch::AssertionStats& stats) override {
    const Catch::AssertionResult& result = stats.assertionResult;
    if (result.getResultType() == Catch::ResultWas::ExplicitSkip)
      send_inconclusive(run_.sink, result.getSourceInfo()); // JUnit has only the first of a skip and a failure
    if (result.getResultType() != Catch::ResultWas::Ok || run_.wishes.passed_assertions ||
        m_config->includeSuccessfulResults())
      send_assertion(stats);
    if (!has_crashed_)
      send_inconclusive(run_.sink, result.getSourceInfo());
  }

  void sectionEnded(const Catch::SectionStats& stats) override {
    --depth_;
    if (depth_ == 0 && !has_crashed_) {
      for (const Status& failure : detail::finish_all_work())
        send_problem(run_.sink, failure.message());
      send_problem(run_.sink, take_misuse());
    }
    if (!has_crashed_)
      send_inconclusive(run_.sink, stats.sectionInfo.lineInfo); // only now, since a stream's work may compare too
    send(EventWriter{EventKind::section_ended} << stats.assertions << stats.durationInSeconds
                                               << stats.missingAssertions);
  }

  void testCasePartialEnded(const Catch::TestCaseStats& stats, std::uint64_t) override {
    send(EventWriter{EventKind::pass_ended} << stats.totals);
  }
  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    if (!has_crashed_)
      send_inconclusive(run_.sink, stats.testInfo->lineInfo);
    send(EventWriter{EventKind::case_ended} << stats.totals);
  }

  void benchmarkPreparing(Catch::StringRef name) override {
    send(EventWriter{EventKind::benchmark_preparing} << view_of(name));
  }
  void benchmarkFailed(Catch::StringRef error) override {
    send(EventWriter{EventKind::benchmark_failed} << view_of(error));
  }
  void benchmarkStarting(const Catch::BenchmarkInfo& info) override {
    EventWriter event{EventKind::benchmark_starting};
    put_benchmark(event, info);
    send(event);
  }
  void benchmarkEnded(const Catch::BenchmarkStats<>& stats) override {
    EventWriter event{EventKind::benchmark_ended};
    put_benchmark(event, stats.info);
    event << stats.samples.size();
    for (const auto sample : stats.samples)
      event << sample;
    send(event << stats.mean << stats.standardDeviation << stats.outliers << stats.outlierVariance);
  }

  void fatalErrorEncountered(Catch::StringRef) override { has_crashed_ = true; }
  void testRunEnded(const Catch::TestRunStats&) override {
    if (has_crashed_)
      run_.before_dying();
  }

private:
  void send(const EventWriter& event) const { run_.sink(event.bytes()); }

  void send_assertion(const Catch::AssertionStats& stats) const {
    const Catch::AssertionResult& result = stats.assertionResult;
    const bool is_shown = result.getResultType() != Catch::ResultWas::Ok || m_config->includeSuccessfulResults();
    EventWriter event{EventKind::assertion};
    event << view_of(result.m_info.macroName);
    put_place(event, result.getSourceInfo());
    event << view_of(result.m_info.capturedExpression) << result.m_info.resultDisposition << result.getResultType()
          << view_of(result.getMessage()) << (is_shown ? result.m_resultData.reconstructExpression() : "");
    // The assertion's own message comes last, and the other end adds it again.
    const std::size_t messages = stats.infoMessages.size() - (result.hasMessage() ? 1 : 0);
    event << messages;
    for (const Catch::MessageInfo& message : std::span{stats.infoMessages}.first(messages)) {
      event << view_of(message.macroName);
      put_place(event, message.lineInfo);
      event << message.type << message.message;
    }
    send(event);
  }

  const LocalRun& run_;
  int depth_ = 0;
  bool has_crashed_ = false;
};

Catch::IEventListenerPtr make_listeners(const Catch::Config& config, const LocalRun& run) {
  auto all = Catch::Detail::make_unique<Catch::MultiReporter>(&config);
  for (const auto& factory : Catch::getRegistryHub().getReporterRegistry().getListeners())
    all->addListener(factory->create(&config));
  all->addReporter(Catch::Detail::make_unique<Relay>(&config, run));
  return all;
}

void set_note_sink(const EventSink* sink) {
  Notes& notes = Notes::instance();
  const std::scoped_lock lock{notes.mutex};
  notes.sink = sink;
}

} // namespace

void run_cases(const Catch::Config& config, const LocalRun& run) {
  const auto send_finished = [&] { run.sink(EventWriter{EventKind::finished}.bytes()); };
  Catch::getCurrentMutableContext().setConfig(&config);
  Catch::seedRng(config);
  watch_memory(run.guards, run.is_sanitized);
  detail::set_inconclusive_handler(note_inconclusive);
  set_note_sink(&run.sink);
  const Catch::TestCaseHandle* last_case = nullptr;
  {
    Catch::RunContext context{&config, make_listeners(config, run)};
    for (const std::size_t& number : run.case_numbers) {
      if (last_case != nullptr && run.is_aborting())
        break;
      if (last_case != nullptr)
        send_finished();
      run.before_case(number);
      last_case = &all_cases().at(number);
      context.runTest(*last_case);
    }
  } // the context holds the generators, which may own memory
  set_note_sink(nullptr);
  if (last_case != nullptr)
    send_inconclusive(run.sink, last_case->getTestCaseInfo().lineInfo);
  send_problem(run.sink, take_misuse());
  if (const std::string leaks = end_memory_watch(); run.checks_leaks && !leaks.empty())
    send_problem(run.sink, "device memory was leaked; tag the case [keeps_memory] if that is meant:\n" + leaks);
  send_finished();
}

void note_inconclusive(std::string report) {
  Notes& notes = Notes::instance();
  const std::scoped_lock lock{notes.mutex};
  if (notes.sink == nullptr)
    static_cast<void>(std::fprintf(stderr, "weft: warning: %s", report.c_str()));
  else if (notes.inconclusive.size() < most_waiting_notes)
    notes.inconclusive.push_back(std::move(report));
}

void note_generated(const std::string& text) {
  Notes& notes = Notes::instance();
  const std::scoped_lock lock{notes.mutex};
  if (notes.sink != nullptr)
    (*notes.sink)((EventWriter{EventKind::generated} << text).bytes());
}

} // namespace weft
