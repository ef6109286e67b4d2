module weft.catch2:report;
import weft.prelude.standard;
import :events;

extern "C++" {
namespace Catch {
class Config;
}
}

namespace weft {

/// The one report of a run, in each reporter that was asked for. It decides whether a case has passed.
class Report {
public:
  /// With `strict`, an inconclusive comparison is a failure.
  Report(const Catch::Config& config, bool strict);
  ~Report();

  [[nodiscard]] ReporterWishes wishes() const;
  [[nodiscard]] std::size_t failed_cases() const;

  /// Ends the case before, if there is one.
  void start_case(std::size_t number, std::string variant = {});

  void replay(std::string_view event);
  void skip(const std::string& reason);

  /// Fails the case for the way in which its process ended.
  void fail(const std::string& reason);

  /// A case that has not sent `finished` fails.
  void end_case();

  /// Closes the reporters and prints the summary. Returns the exit status.
  int end();

private:
  class State;
  std::unique_ptr<State> state_;
};

/// Catch2's exit status when every case was skipped.
inline constexpr int skipped_status = 4;

} // namespace weft
