#include "host/runtime.hpp"

#include <weft/check_switches.hpp>

#include <pthread.h>

#include <charconv>
#include <cstdio>
#include <format>

namespace weft::machine {
namespace {

[[noreturn]] void stop(std::string_view problem) {
  std::fputs(std::format("weft: {}\n", problem).c_str(), stderr);
  std::_Exit(2);
}

/// A child has none of the threads, and shares its pinned memory with its parent. CUDA refuses it too.
bool is_started = false, is_forked_child = false;

/// A thread's own objects are gone before static destructors make calls.
thread_local ApiError* latest_failure = nullptr;

cudaError_t call(const std::function<void(Runtime&)>& body) {
  cudaError_t code = cudaSuccess;
  try {
    require(!is_forked_child, cudaErrorInitializationError);
    Runtime& runtime = Runtime::instance();
    const std::scoped_lock lock{runtime.mutex};
    Queue::holds_lock = true;
    body(runtime);
  } catch (const ApiError& error) {
    code = error.code;
    if (!error.reason.empty() || (latest_failure != nullptr && latest_failure->code == code))
      delete std::exchange(latest_failure, error.reason.empty() ? nullptr : new ApiError{error});
  } catch (const std::bad_alloc&) {
    code = cudaErrorMemoryAllocation;
  } catch (const std::exception& error) {
    stop(error.what());
  }
  Queue::holds_lock = false;
  if (code != cudaSuccess && code != cudaErrorNotReady)
    Runtime::last_error = code;
  return code;
}

} // namespace

Settings Settings::from_environment() {
  Settings settings;
  if (const char* const value = std::getenv("WEFT_EMULATED_DEVICES"); value != nullptr && *value != '\0') {
    const std::string_view text = value;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), settings.devices);
    if (error != std::errc{} || end != text.end() || settings.devices < 0 || settings.devices > most_devices)
      stop(
          std::format("WEFT_EMULATED_DEVICES is \"{}\", which is not a whole number from 0 to {}", text, most_devices));
  }
  if (const char* const value = std::getenv("WEFT_EMULATED_WAVE"); value != nullptr && *value != '\0') {
    const std::string_view text = value;
    if (text != "32" && text != "64")
      stop(std::format("WEFT_EMULATED_WAVE is \"{}\", and a wave has 32 or 64 lanes", text));
    settings.wave = text == "32" ? 32 : 64;
  }
  if (const std::string problem = detail::read_check_switches(settings.checks); !problem.empty())
    stop(problem);
  return settings;
}

Runtime& Runtime::instance() {
  static auto* const runtime = [] {
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = is_started; });
    return new Runtime; // static destructors make calls too
  }();
  return *runtime;
}

DeviceState& Runtime::device_at(int index) {
  require(settings.devices > 0, cudaErrorNoDevice);
  require(index >= 0 && index < settings.devices, cudaErrorInvalidDevice);
  return devices_[index];
}

Allocation& Runtime::allocate(MemoryKind kind, std::size_t bytes, std::string name, int on_device) {
  const std::uint64_t room =
      settings.memory_bytes - std::min(memory.bytes_in_use(on_device, kind), settings.memory_bytes);
  Allocation* const allocation = bytes <= room ? memory.allocate(kind, bytes, on_device, std::move(name)) : nullptr;
  require(allocation != nullptr, cudaErrorMemoryAllocation);
  if (!is_hosted)
    guard_host_accesses();
  return *allocation;
}

void Runtime::free(Allocation& allocation) {
  queue.races.forget(allocation.address, allocation.bytes);
  queue.withdraw(allocation);
  memory.free(allocation);
}

Allocation& Runtime::allocation_at(const void* pointer) {
  Allocation* const allocation = memory.find(address_of(pointer));
  require(allocation != nullptr, cudaErrorInvalidValue, "the memory was never allocated, or has been freed");
  require(allocation->address == address_of(pointer) && !allocation->is_variable && !allocation->is_lent,
          cudaErrorInvalidValue, "the pointer is not from the matching allocation");
  return *allocation;
}

void Runtime::wait_for(const StreamClock& clock, int on_device) {
  queue.wait_for(clock);
  if (const std::string findings = findings_of_process().take_held(); !findings.empty()) {
    std::fputs(("weft: " + findings).c_str(), stderr); // the program may never ask for the reason
    throw ApiError{cudaErrorLaunchFailure, findings};
  }
  const cudaError_t error = device_at(on_device).sticky_error = queue.error_on(on_device);
  require(error == cudaSuccess, error);
}

std::string Runtime::reason_for(cudaError_t code) {
  return latest_failure != nullptr && latest_failure->code == code ? latest_failure->reason : "";
}

void refuse(std::string_view what) {
  tell("unknown to weft", 0, 0, [&] { return std::format(": {}", what); }, what);
  throw ApiError{cudaErrorNotSupported};
}

cudaError_t api(const std::function<void(Runtime&)>& body) {
  return call([&](Runtime& runtime) {
    is_started = true;
    require(!Queue::is_in_host_function(), cudaErrorNotPermitted);
    require(runtime.device().sticky_error == cudaSuccess, runtime.device().sticky_error);
    body(runtime);
  });
}

cudaError_t api_on_any_device(const std::function<void(Runtime&)>& body) { return call(body); }

/// No finding is lost with its program. A kernel that never ran, unnoticed, would leave its test to pass on old values.
[[gnu::destructor]] static void fail_for_findings() {
  if (is_started && Runtime::is_hosted)
    call([](Runtime& runtime) { runtime.queue.wait_for_kernels(); });
  if (Runtime::unnoticed_launch != nullptr)
    tell("failed launch", 0, 0, [] { return *Runtime::unnoticed_launch; }, "unnoticed");
  const std::string held = findings_of_process().take_held();
  if (is_forked_child || (held.empty() && !findings_of_process().are_unnoticed))
    return;
  std::fflush(nullptr);
  if (!held.empty())
    std::fputs(("weft: " + held).c_str(), stderr);
  std::_Exit(1);
}

} // namespace weft::machine
