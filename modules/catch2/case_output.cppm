module weft.catch2:case_output;
import weft.prelude.standard;
import :events;

namespace weft {

struct PrintedText {
  std::string out = {};
  std::string error = {};
};

/// What one case prints. Of each stream it keeps the start and the end, and says how much it left out between them.
class CaseOutput {
public:
  /// Text is captured for the reporters, or else printed as it comes.
  explicit CaseOutput(bool captures);
  CaseOutput(const CaseOutput&) = delete;
  CaseOutput& operator=(const CaseOutput&) = delete;
  ~CaseOutput();

  /// Thread-safe.
  void write(OutputChannel channel, std::string_view text);

  /// If text is captured, takes that of this process's `cout`, `cerr` and `clog` too, until `take_pass`.
  void capture_own_streams();

  /// Releases the ends of the streams, which are held back while more may come.
  void finish();

  /// Returns what was captured since the last call.
  [[nodiscard]] PrintedText take_pass();

  /// Returns all that was captured.
  [[nodiscard]] PrintedText take_all();

private:
  class Redirection;

  struct Channel {
    std::uint64_t written = 0;
    std::string captured = {};
    std::size_t taken = 0; ///< Of `captured`, by earlier passes.
    std::string end = {};
  };

  void release(OutputChannel channel, std::string_view text);
  Channel& state_of(OutputChannel channel) { return channel == OutputChannel::out ? out_ : error_; }

  bool captures_;
  std::mutex mutex_;
  Channel out_;
  Channel error_;
  std::vector<std::unique_ptr<Redirection>> redirections_;
};

} // namespace weft
