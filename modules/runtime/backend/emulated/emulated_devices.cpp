// The emulation's settings, and which of its devices is current or may reach another.
module;
#include <weft/check_switches.hpp>
#include <weft/machine_link.hpp>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :engine;

namespace weft::backend {
namespace {

constexpr int max_emulated_devices = 16;

std::atomic<bool> peer_access[max_emulated_devices][max_emulated_devices];

int& this_threads_device() {
  thread_local int own = 0;
  return machine() != nullptr ? machine()->current_device() : own;
}

std::optional<std::uint64_t> number_from_environment(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0')
    return std::nullopt;
  const std::string_view text = value;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  check(error == std::errc{} && end == text.end(), "{} is \"{}\", which is not a whole number", name, text);
  return number;
}

KernelChecks checks_from_environment() {
  KernelChecks checks;
  const std::string problem = detail::read_check_switches(checks);
  check(problem.empty(), "{}", problem);
  return checks;
}

class Settings {
public:
  static Settings& instance() {
    static auto* const settings = new Settings; // outlives every static owner
    return *settings;
  }

  EmulationOptions get() {
    const std::scoped_lock lock{mutex_};
    return options_;
  }

  void set(const EmulationOptions& options) {
    check(options.devices >= 0 && options.devices <= max_emulated_devices, "the emulation has 0 to {} devices, not {}",
          max_emulated_devices, options.devices);
    check(options.wave == 32 || options.wave == 64, "an emulated wave has 32 or 64 lanes, not {}", options.wave);
    if (const KernelChecks& checks = options.checks; machine() != nullptr)
      machine()->set_options({options.devices, options.wave, options.memory_bytes, options.deadlock_seconds,
                              checks.races, checks.barriers, checks.masks, checks.uninitialised, checks.bounds,
                              checks.alignment, checks.strict, options.seed ? draw_delay_microseconds : nullptr});
    const std::scoped_lock lock{mutex_};
    options_ = options;
    devices = options.devices;
  }

  std::atomic<int> devices = 0;
  Status environment; ///< A mistake there leaves no devices, and this as the reason.

private:
  Settings() {
    environment = try_call([&] {
                    EmulationOptions options{.seed = number_from_environment("WEFT_EMULATION_SEED")};
                    if (const auto count = number_from_environment("WEFT_EMULATED_DEVICES"))
                      options.devices = checked_cast<int>(*count);
                    options.gpu_kernels = detail::environment_switch("WEFT_EMULATED_GPU_KERNELS", false);
                    options.wave = checked_cast<int>(number_from_environment("WEFT_EMULATED_WAVE").value_or(32));
                    options.checks = checks_from_environment();
                    options.amd_streams = detail::environment_switch("WEFT_EMULATED_AMD_STREAMS", false);
                    set(options);
                  }).status();
  }

  std::mutex mutex_;
  EmulationOptions options_;
};

} // namespace

EmulationOptions emulation_options() { return Settings::instance().get(); }

void set_emulation_options(const EmulationOptions& options) { Settings::instance().set(options); }

int device_count() noexcept { return Settings::instance().devices; }

std::string why_no_device() {
  // A mistake is an error of its own. As a missing GPU, it would have tests skipped.
  Settings::instance().environment.throw_if_failed();
  return "the emulation is set to 0 devices";
}

int get_device() { return this_threads_device() < device_count() ? this_threads_device() : 0; }

void set_device(int device) { this_threads_device() = device; }

DeviceInfo device_info(int device) {
  return {.name = detail::message("weft emulated GPU {}", {device}),
          .architecture = "emulated",
          .multiprocessors = detail::cpu_thread_count(),
          .l2_cache_bytes = std::size_t{32} << 20};
}

std::size_t most_shared_bytes(int) { return detail::usual_shared_bytes; }

detail::DeviceClocks device_clocks(int) { return {}; }

void reset_persisting_cache() {}

bool destroying_waits() { return emulation_options().amd_streams; }

bool can_access_peer(int, int) { return true; }

void enable_peer_access(int peer) {
  peer_access[get_device()][peer] = true;
  if (machine() != nullptr)
    machine()->enable_peer_access(peer);
}

bool has_peer_access(int device, int peer) {
  return machine() != nullptr ? machine()->has_peer_access(device, peer) : peer_access[device][peer].load();
}

Status describe_error(int code, std::string_view operation) {
  if (machine() == nullptr)
    return {ErrorCode::runtime, detail::message("{}: error code {}", {operation, code})};
  machine()->take_last_error();
  return {code == MachineLink::launch_failure  ? ErrorCode::kernel_fault
          : code == MachineLink::out_of_memory ? ErrorCode::out_of_memory
                                               : ErrorCode::runtime,
          detail::message("{}: {}", {operation, machine()->describe(code)})};
}

} // namespace weft::backend
