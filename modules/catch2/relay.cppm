module weft.catch2:relay;
import weft.prelude.standard;
import :events;

extern "C++" {
namespace Catch {
class Config;
}
}

namespace weft {

/// Cases to run in this process, and where their events go.
struct LocalRun {
  std::vector<std::size_t> case_numbers; ///< In the order of declaration.
  ReporterWishes wishes;
  bool guards = false;
  bool is_sanitized = false;
  bool checks_leaks = true;
  EventSink sink;
  std::function<bool()> is_aborting = [] { return false; }; ///< Asked between cases.
  std::function<void(std::size_t case_number)> before_case = [](std::size_t) {};
  std::function<void()> before_dying = [] {}; ///< Called after the last event of a crash.
};

/// Runs the cases, with the program's listeners but none of its reporters.
void run_cases(const Catch::Config& config, const LocalRun& run);

} // namespace weft
