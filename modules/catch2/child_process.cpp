// Events pass through a file in memory, which never blocks the child and keeps all that it wrote before a crash.
module;
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <spawn.h>
#include <sstream>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
module weft.catch2;
import weft.prelude.standard;
import :child_process;
import :events;

namespace weft {
namespace {

constexpr const char* order_variable = "WEFT_CHILD_CASE";

class EventFile {
public:
  EventFile() {
    check(descriptor >= 0, "cannot make a file for the report of a case: {}", std::generic_category().message(errno));
  }
  EventFile(const EventFile&) = delete;
  EventFile& operator=(const EventFile&) = delete;
  ~EventFile() { close(descriptor); }

  /// Passes on the events that have been written whole since the last call.
  void read_new(const EventSink& sink) {
    char chunk[1 << 16];
    for (ssize_t count = 0; (count = pread(descriptor, chunk, sizeof chunk, offset_)) > 0;) {
      offset_ += count;
      unread_.append(chunk, count);
      std::string_view rest = unread_;
      while (rest.size() >= sizeof(std::size_t)) {
        const auto size = EventReader{rest}.next<std::size_t>();
        if (rest.size() - sizeof size < size)
          break;
        sink(rest.substr(sizeof size, size));
        rest.remove_prefix(sizeof size + size);
      }
      unread_.erase(0, unread_.size() - rest.size());
    }
  }

  const int descriptor = memfd_create("weft events", 0);

private:
  off_t offset_ = 0;
  std::string unread_;
};

void write_event(int descriptor, std::string_view event) {
  const std::size_t size = event.size();
  const std::string record = std::string{reinterpret_cast<const char*>(&size), sizeof size}.append(event);
  // If this fails, the parent never hears that the case has finished, and fails it.
  if (write(descriptor, record.data(), record.size()) != std::ssize(record))
    close(descriptor);
}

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

std::optional<std::string> describe_end(int status) {
  if (WIFSIGNALED(status)) {
    const char* const name = sigabbrev_np(WTERMSIG(status));
    return name == nullptr ? detail::message("it was killed by signal {}", {WTERMSIG(status)})
                           : detail::message("it crashed with SIG{} ({})", {name, sigdescr_np(WTERMSIG(status))});
  }
  if (WEXITSTATUS(status) != 0)
    return detail::message("its process exited with status {}", {WEXITSTATUS(status)});
  return std::nullopt;
}

} // namespace

// Not fork alone: a child cannot use the GPU context that it inherits.
std::optional<std::string> run_child(char** argv, const ChildOrder& order, const ChildSetting& setting,
                                     const EventSink& sink) {
  const double limit_seconds = setting.limit_seconds;
  const bool is_sanitized = !setting.sanitizer_tool.empty();
  EventFile events;
  std::string variable = detail::message("{}={} {} {} {} {} {}", {order_variable, events.descriptor, order.case_number,
                                                                  order.seed, +order.wishes.passed_assertions,
                                                                  +order.wishes.captured_output, order.wave_width});
  std::string no_pooling = "WEFT_POOLING=0";
  std::vector<char*> environment{variable.data()};
  if (is_sanitized)
    environment.push_back(no_pooling.data());
  for (char** inherited = environ; *inherited != nullptr; ++inherited)
    environment.push_back(*inherited);
  environment.push_back(nullptr);

  // If the program ignored this signal, the system would throw the child's status away.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  pid_t child = 0;
  std::vector<std::string> prefix =
      is_sanitized ? sanitizer_command(setting.sanitizer_tool) : std::vector<std::string>{argv[0]};
  std::vector<char*> command;
  command.reserve(prefix.size());
  for (std::string& word : prefix)
    command.push_back(word.data());
  do
    command.push_back(*++argv);
  while (*argv != nullptr);
  const char* const program = is_sanitized ? command.front() : "/proc/self/exe";
  if (const int error = posix_spawnp(&child, program, nullptr, nullptr, command.data(), environment.data()); error != 0)
    return detail::message("{} could not be started: {}",
                           {is_sanitized ? program : "it", std::generic_category().message(error)});

  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (;;) {
    const bool is_late =
        limit_seconds > 0 && std::chrono::duration<double>{Clock::now() - start}.count() > limit_seconds;
    if (is_late)
      kill(child, SIGKILL);
    int status = 0;
    const pid_t ended = waitpid(child, &status, is_late ? 0 : WNOHANG);
    if (ended < 0)
      return "its process was lost: " + std::generic_category().message(errno);
    events.read_new(sink);
    if (ended == child && is_sanitized && WIFEXITED(status) && WEXITSTATUS(status) == sanitizer_status)
      return "compute-sanitizer's " + setting.sanitizer_tool + " has findings, which it has printed";
    if (ended == child)
      return is_late && WIFSIGNALED(status) ? detail::message("it ran past the time limit of {} s", {limit_seconds})
                                            : describe_end(status);
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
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
      order.wishes.captured_output >> order.wave_width;
  check(!fields.fail() && fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0, "{} is for the runner's own use; unset it",
        order_variable);
  unsetenv(order_variable);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A process that the case forks does not speak for it.
  return Parent{order, [descriptor, self = getpid()](std::string_view event) {
                  if (getpid() == self)
                    write_event(descriptor, event);
                }};
}

} // namespace weft
