#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "binding.hpp"

namespace binding {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::atomic<int> visits = 0;
thread_local int own_visits = 0;
std::atomic<bool> is_exiting = false;
thread_local bool runs_the_exit = false;

std::mutex fork_gate;
std::atomic<int> working_threads = 0;
thread_local bool is_working = false;

void begin_work() {
  const std::scoped_lock lock{fork_gate};
  ++working_threads;
  is_working = true;
}

void end_work() {
  is_working = false;
  --working_threads;
}

void leave_if_exiting() {
  if (!is_exiting || runs_the_exit)
    return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

void check_signals() {
  thread_local Clock::time_point checked;
  if (Clock::now() - checked < 100ms)
    return;
  {
    const WithGil held;
    leave_if_exiting();
    if (PyErr_CheckSignals() != 0)
      throw nb::python_error();
  }
  checked = Clock::now();
}

void wait_for_visits() {
  runs_the_exit = true;
  is_exiting = true;
  const nb::gil_scoped_release released;
  // A thread may be stuck in a function of the user's.
  for (const auto until = Clock::now() + 10s; visits > own_visits && Clock::now() < until;)
    std::this_thread::sleep_for(1ms);
}

} // namespace

Visit::Visit() {
  leave_if_exiting();
  ++own_visits;
  ++visits;
}

Visit::~Visit() {
  --own_visits;
  --visits;
}

WithoutGil::WithoutGil(Signals signals)
    : state_{PyEval_SaveThread()},
      outer_check_{core::set_interrupt_check(signals == Signals::interrupt ? check_signals : nullptr)} {
  begin_work();
}

WithoutGil::~WithoutGil() {
  give_back_idle_memory();
  core::set_interrupt_check(outer_check_);
  end_work();
  PyEval_RestoreThread(state_);
}

WithGil::WithGil() : state_{(end_work(), PyGILState_Ensure())} {}

WithGil::~WithGil() {
  PyGILState_Release(state_);
  begin_work();
}

bool is_inside_call() { return is_working; }

void watch_process() {
  call_python("atexit", "register", nb::cpp_function(wait_for_visits));
  const auto before = [] {
    fork_gate.lock();
    while (working_threads > (is_working ? 1 : 0))
      std::this_thread::sleep_for(50us);
  };
  const auto in_child = [] {
    visits = own_visits;
    fork_gate.unlock();
  };
  pthread_atfork(before, [] { fork_gate.unlock(); }, in_child);
}

} // namespace binding
