module weft.catch2:report;
import weft.prelude.standard;
import :events;

extern "C++" {
namespace Catch {
class Config;
}
}

namespace weft {

struct ReportSetting {
  bool strict;       ///< An inconclusive comparison is a failure.
  bool has_children; ///< Otherwise, cases print to this process's streams.
};

/// The one report of a run, in each reporter that was asked for. It decides whether a case has passed.
class Report {
public:
  Report(const Catch::Config& config, const ReportSetting& setting);
  ~Report();

  [[nodiscard]] ReporterWishes wishes() const;

  /// Returns how many more assertions may fail before `--abortx` ends the run, or -1 for any number.
  [[nodiscard]] int failures_left() const;

  /// Ends the case before, if there is one.
  void start_case(std::size_t number, std::string variant = {});

  void replay(std::string_view event);
  void print(OutputChannel channel, std::string_view text);
  void skip(const std::string& reason);

  /// Fails the case for the way in which its process ended.
  void fail(const std::string& reason);

  /// A case that has not sent `finished` fails.
  void end_case();

  /// Tells the reporters of a case that never starts, because the run was aborted.
  void pass_over(std::size_t number);

  /// Tells the reporters of a filter that matches no case.
  void note_unmatched(const std::string& filter);

  /// Closes the reporters and prints the summary. Returns the exit status.
  int end();

private:
  class State;
  std::unique_ptr<State> state_;
};

// Catch2's exit statuses.
inline constexpr int nothing_ran_status = 2;
inline constexpr int unmatched_status = 3;
inline constexpr int skipped_status = 4; ///< Every case was.
inline constexpr int failed_status = 42;

} // namespace weft
