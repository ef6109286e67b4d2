// How the extension lives in Python's process: beside its GIL, its signals, its forks and its end.
#pragma once
#include <nanobind/nanobind.h>

namespace binding {

/// Marks code that may let go of the GIL. Python ends a daemon thread that asks for it too late by unwinding its stack,
/// which aborts in C++. So the interpreter's exit waits for such code, which from then on raises `SystemExit`.
class Visit {
public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();
};

/// Work in C++, which a fork waits for, since it may hold locks. Afterwards, idle device memory goes back.
class WithoutGil {
public:
  enum class Signals : std::uint8_t { wait, interrupt };

  /// Only work on the `Cpu` may be interrupted.
  explicit WithoutGil(Signals signals = Signals::wait);
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

private:
  Visit visit_;
  PyThreadState* state_;
  void (*outer_check_)();
};

/// A call back into Python, from inside a `WithoutGil`.
class WithGil {
public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

private:
  PyGILState_STATE state_;
};

template <class... Arguments>
nanobind::object call_python(const char* module, const char* function, Arguments&&... arguments) {
  const Visit visit;
  return nanobind::module_::import_(module).attr(function)(std::forward<Arguments>(arguments)...);
}

/// Returns whether this thread is in a `WithoutGil`.
bool is_inside_call();

void watch_process();

} // namespace binding
