// Turns the host's faults on the machine's memory into findings.
//
// The fault comes from the program's own access, at a point where it could as well have called the runtime, so the handler
// may do what a call does.
#include "host/runtime.hpp"

#include <csignal>
#include <format>

#include <ucontext.h>

namespace weft::machine {
namespace {

struct sigaction previous_action;

bool is_write(const void* context) {
#ifdef __x86_64__
  return (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#else
  return context == nullptr; // taken for a read, so a write of what a kernel only reads is missed
#endif
}

/// Returns whether the access may now be made again.
bool handle(Runtime& runtime, std::uint64_t address, bool writes) {
  std::unique_lock lock{runtime.mutex, std::defer_lock};
  if (!Queue::holds_lock)
    lock.lock();
  if (runtime.queue.races.guards(address)) {
    runtime.queue.acknowledge(runtime.queue.races.note_host_access(address, writes, runtime.queue.known_to_this_thread()));
    return true;
  }
  const Allocation* const allocation = runtime.memory.nearest(address);
  if (allocation == nullptr)
    return false;
  if (allocation->is_host_visible() && allocation->data != nullptr && allocation->contains(address))
    return true; // another thread has opened the page
  const std::string_view kind = !allocation->is_host_visible() ? "host access to device memory" : allocation->data == nullptr ? "use after free" : "out of bounds";
  tell(kind, 0, 0, [&] { return std::format(": {}\n  the host {} it through a pointer", allocation->describe(address), writes ? "writes" : "reads"); }, "host");
  return false;
}

void on_fault(int signal, siginfo_t* information, void* context) {
  Runtime& runtime = Runtime::instance();
  const std::uint64_t address = address_of(information->si_addr);
  if (runtime.memory.is_reserved(address) && handle(runtime, address, is_write(context)))
    return;
  // The access is made again, and faults into whatever the program had set.
  sigaction(signal, &previous_action, nullptr);
  if (information->si_code <= 0) // it was sent, and would not come again
    raise(signal);
  previous_action = {};
}

} // namespace

void guard_host_accesses() {
  struct sigaction own{};
  own.sa_sigaction = on_fault;
  own.sa_flags = SA_SIGINFO;
  struct sigaction replaced{};
  if (sigaction(SIGSEGV, &own, &replaced) == 0 && replaced.sa_sigaction != on_fault)
    previous_action = replaced;
}

} // namespace weft::machine
