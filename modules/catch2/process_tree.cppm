module weft.catch2:process_tree;
import weft.prelude.standard;

namespace weft {

struct Command {
  std::string program; ///< Looked up on PATH unless it has a slash.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::map<int, int> descriptors; ///< From a number in the new process to a descriptor of this one.
};

struct ProcessEnding {
  int start_error = 0;            ///< An `errno`, if the command never ran.
  std::optional<int> status = {}; ///< As from `waitpid`. None if it is lost.
};

/// A running command, with every process that it starts. None of them outlives the command, this object or this
/// process.
class ProcessTree {
public:
  explicit ProcessTree(const Command& command);
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;
  ~ProcessTree();

  /// Does not wait.
  void kill() const;

  /// Returns none while any of the processes is left. Does not wait.
  [[nodiscard]] std::optional<ProcessEnding> ending();

private:
  struct Unmap {
    void operator()(ProcessEnding* ending) const;
  };

  std::unique_ptr<ProcessEnding, Unmap> ending_; ///< In memory that is shared with the supervisor.
  int supervisor_ = 0;                           ///< Its process id, or 0 once it has ended.
};

} // namespace weft
