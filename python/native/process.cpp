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

std::atomic<std::size_t> most_idle_bytes = std::size_t{224} << 20; // with the kernels' code, under 256 MiB

/// A device's default resource. What is freed during a call stays in the pool until the call ends.
class SharingResource : public core::ResourceCalls<SharingResource> {
public:
  using Space = weft::DeviceSpace;

  void* acquire(const core::Request& request) { return core::allocate_from(upstream_, request); }

  void release(void* pointer, const core::Request& request) noexcept {
    core::deallocate_to(upstream_, pointer, request);
    if (!is_working)
      give_back();
  }

  void give_back() noexcept {
    const weft::PoolStatistics held = pool_.statistics();
    if (const std::size_t most = most_idle_bytes; held.reserved_bytes > held.live_bytes + most)
      static_cast<void>(weft::try_call([&] {
        const weft::ScopedDevice scope{device_};
        pool_.trim(held.live_bytes + most);
      }));
  }

private:
  int device_ = weft::current_device();
  weft::ResourceRef<Space> upstream_ = weft::default_resource();
  decltype(weft::default_pool<Space>()) pool_ = weft::default_pool<Space>();
};

/// By device. They are never destroyed, since a framework may keep a tensor until after Python has ended.
std::atomic<SharingResource*> resources[64];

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
  for (SharingResource* const resource : resources)
    if (resource != nullptr)
      resource->give_back();
  core::set_interrupt_check(outer_check_);
  end_work();
  PyEval_RestoreThread(state_);
}

WithGil::WithGil() : state_{(end_work(), PyGILState_Ensure())} {}

WithGil::~WithGil() {
  PyGILState_Release(state_);
  begin_work();
}

void share_memory_of(int device) {
  const weft::ScopedDevice scope{device};
  if (resources[device] != nullptr)
    return;
  resources[device] = new SharingResource;
  weft::set_default_resource<weft::DeviceSpace>(*resources[device]);
}

std::int64_t keep_idle_memory(std::int64_t bytes) {
  weft::check(bytes >= 0, "keep_idle_memory: {} bytes cannot be kept", bytes);
  const WithoutGil released;
  return static_cast<std::int64_t>(most_idle_bytes.exchange(bytes));
}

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
