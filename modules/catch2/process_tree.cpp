// A supervisor process stands between this one and the command. It is a subreaper, so every orphan below it becomes its
// child, even one in a session of its own. When the command ends, or this process does, it kills children until it has
// none. A process group would not serve: a daemon leaves it, and it would cut the command off from the terminal.
module;
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <dirent.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
module weft.catch2;
import weft.prelude.standard;
import :process_tree;

namespace weft {
namespace {

constexpr int stop_signal = SIGTERM;

std::vector<char*> null_terminated(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts)
    pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Returns an `errno`. Not fork alone: a child cannot use the GPU context that it inherits.
int spawn(pid_t& process, const Command& command, const sigset_t& blocked_signals) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [number, descriptor] : command.descriptors)
    posix_spawn_file_actions_adddup2(&actions, descriptor, number);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&process, command.program.c_str(), &actions, &attributes, null_terminated(command.arguments).data(),
                   null_terminated(command.environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Returns the command's status. Orphans that end meanwhile are reaped.
int wait_for_command(pid_t command) {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigaddset(&awaited, stop_signal);
  for (;;) {
    if (sigwaitinfo(&awaited, nullptr) == stop_signal)
      kill(command, SIGKILL);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
      if (ended == command)
        return status;
  }
}

/// Returns whether any child has ended, which may have left orphans.
bool end_children() {
  DIR* const processes = opendir("/proc");
  if (processes == nullptr)
    return false;
  bool has_ended_any = false;
  while (const dirent* const entry = readdir(processes)) {
    const auto process = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    // Only a child can be waited for, and its id is not reused until then. So no stranger is killed.
    const pid_t ended = process > 0 ? waitpid(process, nullptr, WNOHANG) : -1;
    if (ended > 0 || (ended == 0 && kill(process, SIGKILL) == 0 && waitpid(process, nullptr, 0) > 0))
      has_ended_any = true;
  }
  closedir(processes);
  return has_ended_any;
}

bool has_children() { return waitpid(-1, nullptr, WNOHANG) >= 0; }

/// All signals are blocked here, so that Ctrl-C leaves the supervisor to clean up.
[[noreturn]] void supervise(const Command& command, pid_t owner, const sigset_t& owners_blocked_signals,
                            ProcessEnding& ending) noexcept {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, stop_signal);
  if (getppid() != owner)
    _exit(0);
  pid_t process = 0;
  ending.start_error = spawn(process, command, owners_blocked_signals);
  if (ending.start_error == 0)
    ending.status = wait_for_command(process);
  while (has_children() && end_children()) {
  }
  _exit(0);
}

} // namespace

void ProcessTree::Unmap::operator()(ProcessEnding* ending) const { munmap(ending, sizeof(ProcessEnding)); }

ProcessTree::ProcessTree(const Command& command) {
  void* const shared = mmap(nullptr, sizeof(ProcessEnding), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(shared != MAP_FAILED, "cannot map memory for a case's process: {}", std::generic_category().message(errno));
  ending_.reset(std::construct_at(static_cast<ProcessEnding*>(shared)));

  // If the program ignored this signal, the system would throw the children's statuses away.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  sigset_t all;
  sigset_t blocked_before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &blocked_before);
  const pid_t owner = getpid();
  const pid_t forked = fork();
  if (forked == 0)
    supervise(command, owner, blocked_before, *ending_);
  if (forked < 0)
    ending_->start_error = errno;
  else
    supervisor_ = forked;
  pthread_sigmask(SIG_SETMASK, &blocked_before, nullptr);
}

ProcessTree::~ProcessTree() {
  kill();
  while (supervisor_ != 0 && waitpid(supervisor_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void ProcessTree::kill() const {
  if (supervisor_ != 0)
    ::kill(supervisor_, stop_signal);
}

std::optional<ProcessEnding> ProcessTree::ending() {
  if (supervisor_ != 0 && waitpid(supervisor_, nullptr, WNOHANG) == 0)
    return std::nullopt;
  supervisor_ = 0;
  return *ending_;
}

} // namespace weft
