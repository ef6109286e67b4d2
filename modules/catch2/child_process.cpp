// A child sends its events through a socket, and prints into pipes. Both keep all that it wrote before it died, and
// both make it wait when they are full, so that a flood takes no memory.
module;
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <iostream>
#include <poll.h>
#include <sstream>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
module weft.catch2;
import weft.prelude.standard;
import :child_process;
import :events;
import :process_tree;

namespace weft {
namespace {

constexpr const char* order_variable = "WEFT_CHILD_CASE";

/// A pipe or a pair of sockets, from the child to the parent.
class Connection {
public:
  enum class Kind : std::uint8_t { pipe, socket };

  explicit Connection(Kind kind) {
    int ends[2] = {-1, -1};
    const int result = kind == Kind::pipe ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    check(result == 0, "cannot connect to the process of a case: {}", std::generic_category().message(errno));
    parents_end_ = above_standard_streams(ends[0]);
    childs_end_ = above_standard_streams(ends[1]);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    close(parents_end_);
    close_childs_end();
  }

  [[nodiscard]] int parents_end() const { return parents_end_; }
  [[nodiscard]] int childs_end() const { return childs_end_; }
  void close_childs_end() {
    if (childs_end_ >= 0)
      close(std::exchange(childs_end_, -1));
  }

  /// Returns all that the child has written since the last call. Does not wait.
  [[nodiscard]] std::string take() const {
    int waiting = 0;
    if (ioctl(parents_end_, FIONREAD, &waiting) != 0 || waiting == 0)
      return {};
    std::string bytes(waiting, '\0');
    bytes.resize(std::max<ssize_t>(read(parents_end_, bytes.data(), bytes.size()), 0));
    return bytes;
  }

private:
  /// A program may have been started with one of those closed.
  static int above_standard_streams(int descriptor) {
    const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return moved;
  }

  int parents_end_ = -1;
  int childs_end_ = -1;
};

/// Reporters that capture output want it pass by pass. So the child starts no pass until the parent has all that it has
/// printed so far, and says so with a byte.
bool needs_receipt(std::string_view event, const ReporterWishes& wishes) {
  return wishes.captured_output && EventReader{event}.next<EventKind>() == EventKind::pass_starting;
}

bool are_one_file(int first, int second) {
  struct stat one{};
  struct stat other{};
  return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

/// All that comes from one child.
class Inbox {
public:
  Inbox(const ReporterWishes& wishes, const ChildSinks& sinks) : wishes_{wishes}, sinks_{sinks} {}

  [[nodiscard]] int event_descriptor() const { return events_.childs_end(); }

  /// Streams that end in one place share a pipe, which keeps their order.
  [[nodiscard]] std::map<int, int> childs_descriptors() const {
    const bool is_shared = !wishes_.captured_output && are_one_file(STDOUT_FILENO, STDERR_FILENO);
    return {{STDOUT_FILENO, out_.childs_end()},
            {STDERR_FILENO, (is_shared ? out_ : error_).childs_end()},
            {event_descriptor(), event_descriptor()}};
  }

  void close_childs_ends() {
    for (Connection* const connection : {&events_, &out_, &error_})
      connection->close_childs_end();
  }

  /// Returns when something has come, when the child's ends are closed, or after a moment.
  void wait() const {
    constexpr int moment_milliseconds = 20;
    std::array<pollfd, 3> watched{
        {{events_.parents_end(), POLLIN, 0}, {out_.parents_end(), POLLIN, 0}, {error_.parents_end(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), moment_milliseconds);
  }

  /// Passes on each whole event, after all that was printed before it.
  void deliver() {
    unread_ += events_.take();
    sinks_.output(OutputChannel::out, out_.take());
    sinks_.output(OutputChannel::error, error_.take());
    std::string_view rest = unread_;
    while (rest.size() >= sizeof(std::size_t)) {
      const auto size = EventReader{rest}.next<std::size_t>();
      if (rest.size() - sizeof size < size)
        break;
      const std::string_view event = rest.substr(sizeof size, size);
      sinks_.event(event);
      if (needs_receipt(event, wishes_))
        send(events_.parents_end(), "", 1, MSG_NOSIGNAL);
      rest.remove_prefix(sizeof size + size);
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

private:
  ReporterWishes wishes_;
  const ChildSinks& sinks_;
  Connection events_{Connection::Kind::socket};
  Connection out_{Connection::Kind::pipe};
  Connection error_{Connection::Kind::pipe};
  std::string unread_;
};

/// The child's end of the socket.
class Outbox {
public:
  Outbox(int descriptor, const ReporterWishes& wishes) : descriptor_{descriptor}, wishes_{wishes} {}

  void post(std::string_view event) {
    if (getpid() != owner_)
      return; // a process that the case forks does not speak for it
    const std::size_t size = event.size();
    const std::string record = std::string{reinterpret_cast<const char*>(&size), sizeof size}.append(event);
    const std::scoped_lock lock{mutex_};
    for (std::string_view rest = record; !is_broken_ && !rest.empty();) {
      const ssize_t sent = send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
      is_broken_ = sent < 0 && errno != EINTR;
      rest.remove_prefix(std::max<ssize_t>(sent, 0));
    }
    if (is_broken_ || !needs_receipt(event, wishes_))
      return;
    for (char receipt = 0; recv(descriptor_, &receipt, 1, 0) < 0 && errno == EINTR;) {
    }
  }

private:
  int descriptor_;
  ReporterWishes wishes_;
  pid_t owner_ = getpid();
  std::mutex mutex_;
  bool is_broken_ = false; ///< Then the parent never hears that the case has finished, and fails it.
};

constexpr int sanitizer_status = 86;

/// The runtime's error codes are the program's own business, and weft's pools ask for more memory than there is.
std::vector<std::string> sanitizer_command(const std::string& tool) {
  return {"compute-sanitizer",
          "--tool",
          tool,
          "--error-exitcode",
          std::to_string(sanitizer_status),
          "--report-api-errors",
          "no",
          "--require-cuda-init",
          "no",
          "--log-file",
          "/dev/stderr",
          std::filesystem::canonical("/proc/self/exe").string()};
}

Command command_for(char** argv, const ChildOrder& order, const std::string& sanitizer_tool, const Inbox& inbox) {
  Command command{.program = "/proc/self/exe",
                  .arguments = {argv[0]},
                  .environment = {detail::message(
                      "{}={} {} {} {} {} {} {}", {order_variable, inbox.event_descriptor(), order.case_number,
                                                  order.seed, +order.wishes.passed_assertions,
                                                  +order.wishes.captured_output, order.wave_width, order.abort_after})},
                  .descriptors = inbox.childs_descriptors()};
  if (!sanitizer_tool.empty()) {
    command.arguments = sanitizer_command(sanitizer_tool);
    command.program = command.arguments.front();
    command.environment.emplace_back("WEFT_POOLING=0");
  }
  for (char** argument = argv + 1; *argument != nullptr; ++argument)
    command.arguments.emplace_back(*argument);
  for (char** inherited = environ; *inherited != nullptr; ++inherited)
    command.environment.emplace_back(*inherited);
  return command;
}

std::optional<std::string> describe_end(const ProcessEnding& ending, const ChildSetting& setting, bool is_late) {
  const bool is_sanitized = !setting.sanitizer_tool.empty();
  if (ending.start_error != 0)
    return detail::message("{} could not be started: {}", {is_sanitized ? "compute-sanitizer" : "it",
                                                           std::generic_category().message(ending.start_error)});
  if (!ending.status)
    return "its process was lost";
  const int status = *ending.status;
  if (WIFSIGNALED(status) && is_late)
    return detail::message("it ran past the time limit of {} s", {setting.limit_seconds});
  if (WIFSIGNALED(status)) {
    const char* const name = sigabbrev_np(WTERMSIG(status));
    return name == nullptr ? detail::message("it was killed by signal {}", {WTERMSIG(status)})
                           : detail::message("it crashed with SIG{} ({})", {name, sigdescr_np(WTERMSIG(status))});
  }
  if (is_sanitized && WEXITSTATUS(status) == sanitizer_status)
    return "compute-sanitizer's " + setting.sanitizer_tool + " has findings, which it has printed";
  if (WEXITSTATUS(status) != 0)
    return detail::message("its process exited with status {}", {WEXITSTATUS(status)});
  return std::nullopt;
}

/// A buffer would die with the process: with the case's last words in it, or with input that is meant for a later case.
void unbuffer_standard_streams() {
  std::cout << std::flush << std::unitbuf;
  std::clog << std::flush << std::unitbuf;
  for (std::FILE* const stream : {stdin, stdout, stderr})
    static_cast<void>(std::setvbuf(stream, nullptr, _IONBF, 0));
}

} // namespace

std::optional<std::string> run_child(char** argv, const ChildOrder& order, const ChildSetting& setting,
                                     const ChildSinks& sinks) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  Inbox inbox{order.wishes, sinks};
  ProcessTree processes{command_for(argv, order, setting.sanitizer_tool, inbox)};
  inbox.close_childs_ends();
  for (bool is_late = false;; inbox.wait()) {
    const std::optional<ProcessEnding> ending = processes.ending();
    inbox.deliver();
    if (ending)
      return describe_end(*ending, setting, is_late);
    is_late = setting.limit_seconds > 0 &&
              std::chrono::duration<double>{Clock::now() - start}.count() > setting.limit_seconds;
    if (is_late)
      processes.kill();
  }
}

std::optional<Parent> connect_to_parent() {
  const char* const variable = std::getenv(order_variable);
  if (variable == nullptr)
    return std::nullopt;
  int descriptor = -1;
  ChildOrder order{};
  std::istringstream fields{variable};
  fields >> descriptor >> order.case_number >> order.seed >> order.wishes.passed_assertions >>
      order.wishes.captured_output >> order.wave_width >> order.abort_after;
  check(!fields.fail() && fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0, "{} is for the runner's own use; unset it",
        order_variable);
  unsetenv(order_variable);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  unbuffer_standard_streams();
  return Parent{order, [outbox = std::make_shared<Outbox>(descriptor, order.wishes)](std::string_view event) {
                  outbox->post(event);
                }};
}

} // namespace weft
