module;
#include <csignal>
#include <cstring>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
module weft.catch2;
import weft.prelude.standard;

namespace weft {

// Not fork alone: a child cannot use the GPU context that it inherits.
ChildOutcome run_child(char** argv, std::vector<std::string> variables, double limit_seconds) {
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& variable : variables)
    environment.push_back(variable.data());
  for (char** inherited = environ; *inherited != nullptr; ++inherited)
    environment.push_back(*inherited);
  environment.push_back(nullptr);

  pid_t child = 0;
  if (const int error = posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, argv, environment.data()); error != 0)
    return {.abnormal_end = "it could not be started: " + std::generic_category().message(error)};

  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (limit_seconds > 0 && std::chrono::duration<double>{Clock::now() - start}.count() > limit_seconds) {
      kill(child, SIGKILL);
      waitpid(child, &status, 0);
      return {.abnormal_end = detail::message("it ran past the time limit of {} s", {limit_seconds})};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
  if (WIFSIGNALED(status))
    return {.abnormal_end = detail::message("it crashed with SIG{} ({})",
                                            {sigabbrev_np(WTERMSIG(status)), sigdescr_np(WTERMSIG(status))})};
  return {WEXITSTATUS(status), {}};
}

} // namespace weft
