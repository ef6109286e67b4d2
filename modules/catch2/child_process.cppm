module weft.catch2:child_process;
import weft.prelude.standard;
import :events;

namespace weft {

/// What a child process is to run.
struct ChildOrder {
  std::size_t case_number; ///< In the order of declaration.
  std::uint32_t seed;
  ReporterWishes wishes;
  int wave_width;  ///< Of the emulation. 0 leaves it as it is.
  int abort_after; ///< So many failed assertions end the case. -1 is no limit.
};

struct ChildSetting {
  double limit_seconds;       ///< 0 is none.
  std::string sanitizer_tool; ///< Of compute-sanitizer, or empty.
};

struct ChildSinks {
  EventSink event;
  std::function<void(OutputChannel channel, std::string_view text)> output;
};

/// Runs this program again, and passes on each event that it sends and all that it prints. No process that it starts
/// outlives it. Returns how it ended, unless it exited with a status of 0.
std::optional<std::string> run_child(char** argv, const ChildOrder& order, const ChildSetting& setting,
                                     const ChildSinks& sinks);

struct Parent {
  ChildOrder order;
  EventSink sink;
};

/// Returns none unless `run_child` started this process. Programs that this one starts are no such children.
std::optional<Parent> connect_to_parent();

} // namespace weft
