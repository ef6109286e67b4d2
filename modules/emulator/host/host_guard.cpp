// Turns the host's faults on the machine's memory into findings.
//
// The fault comes from the program's own access, at a point where it could as well have called the runtime, so the
// handler may do what a call does.
#include "host/runtime.hpp"

#include <csignal>
#include <format>

#include <ucontext.h>

namespace weft::machine {
namespace {

struct sigaction previous_action, previous_trap_action;
thread_local bool is_stepping = false;

bool is_write(const void* context) {
#ifdef __x86_64__
  return (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#else
  return context == nullptr; // taken for a read, so a write of what a kernel only reads is missed
#endif
}

/// Sets whether the thread stops after its next instruction.
void set_stepping([[maybe_unused]] void* context, [[maybe_unused]] bool steps) {
#ifdef __x86_64__
  constexpr greg_t trap_flag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = steps ? flags | trap_flag : flags & ~trap_flag;
#endif
}

std::unique_lock<std::mutex> lock_unless_held(Runtime& runtime) {
  return Queue::holds_lock ? std::unique_lock<std::mutex>{} : std::unique_lock{runtime.mutex};
}

/// The access has been made, and its page is guarded again for the next.
void on_step(int signal, siginfo_t* /*information*/, void* context) {
  if (!std::exchange(is_stepping, false)) {
    sigaction(signal, &previous_trap_action, nullptr);
    raise(signal);
    return;
  }
  set_stepping(context, false);
  Runtime& runtime = Runtime::instance();
  const auto lock = lock_unless_held(runtime);
  runtime.queue.races.guard_again(runtime.queue.acknowledged());
}

void install(int signal, void (*handler)(int, siginfo_t*, void*), struct sigaction& previous) {
  struct sigaction own{};
  own.sa_sigaction = handler;
  own.sa_flags = SA_SIGINFO;
  struct sigaction replaced{};
  if (sigaction(signal, &own, &replaced) == 0 && replaced.sa_sigaction != handler)
    previous = replaced;
}

/// Returns whether the access may now be made again.
bool handle(Runtime& runtime, std::uint64_t address, void* context) {
  const auto lock = lock_unless_held(runtime);
  const bool writes = is_write(context);
  if (runtime.queue.races.guards(address)) {
    const StreamClock signalled = runtime.queue.races.note_host_access(address, writes, runtime.queue.acknowledged());
    if (!signalled.entries().empty())
      runtime.queue.acknowledge(signalled);
    install(SIGTRAP, on_step, previous_trap_action);
    set_stepping(context, is_stepping = true);
    return true;
  }
  const Allocation* const allocation = runtime.memory.nearest(address);
  if (allocation == nullptr)
    return false;
  if (allocation->is_host_visible() && allocation->data != nullptr && allocation->contains(address))
    return true; // another thread has opened the page
  const std::string_view kind = !allocation->is_host_visible() ? "host access to device memory"
                                : allocation->data == nullptr  ? "use after free"
                                                               : "out of bounds";
  tell(
      kind, 0, 0,
      [&] {
        return std::format(": {}\n  the host {} it through a pointer", allocation->describe(address),
                           writes ? "writes" : "reads");
      },
      "host");
  return false;
}

void on_fault(int signal, siginfo_t* information, void* context) {
  Runtime& runtime = Runtime::instance();
  const std::uint64_t address = address_of(information->si_addr);
  if (runtime.memory.is_reserved(address) && handle(runtime, address, context))
    return;
  // The access is made again, and faults into whatever the program had set.
  sigaction(signal, &previous_action, nullptr);
  if (information->si_code <= 0) // it was sent, and would not come again
    raise(signal);
  previous_action = {};
}

} // namespace

void guard_host_accesses() { install(SIGSEGV, on_fault, previous_action); }

} // namespace weft::machine
