// The vendors' calls for errors, devices, streams and events.
module;
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.standard;
import weft.runtime;
import :errors;

namespace weft::emulator {
namespace {

namespace emulation = detail::emulation;

Code attempt_on(EmulatedEvent* event, const std::function<Code()>& call) {
  return emulation::is_live(event) ? attempt(call)
                                   : refuse(invalid_handle, "the event is not one, or has been destroyed");
}

Code attempt_on(int device, const std::function<void()>& call) {
  if (device < 0 || device >= device_count())
    return refuse(device_count() == 0 ? no_device : invalid_device, "there is no such device");
  return attempt([&] { return call(), success; });
}

} // namespace

extern "C++" { // as host.hpp declares them

Code peek_at_last_error() {
  const Code code = LastError::of_this_thread().code;
  if (code != success)
    PendingFindings::instance().has_unread_refusal = false;
  return code;
}

Code take_last_error() {
  const Code code = peek_at_last_error();
  LastError::of_this_thread().code = success;
  return code;
}

Code refuse(Code code, const char* reason) {
  LastError::of_this_thread() = {code, reason};
  if (is_stand_alone() && code != launch_failure)
    print_findings(detail::message("weft: a call failed: {}\n", {reason}));
  return code;
}

Code count_devices(int* count) {
  *count = device_count();
  return attempt([] { return static_cast<void>(current_device()), success; });
}

Code get_device(int* device) {
  return attempt([&] { return *device = current_device(), success; });
}

Code set_device(int device) {
  return attempt_on(device, [&] { emulation::set_device(device); });
}

Code describe_device(int device, DeviceFacts* facts) {
  return attempt_on(device, [&] {
    const DeviceMemory memory = device_memory(device);
    *facts = {emulation_options().wave, memory.free_bytes, memory.total_bytes, device_info(device).l2_cache_bytes};
  });
}

Code enable_peer(int peer) {
  return attempt_on(peer, [&] { enable_peer_access(current_device(), peer); });
}

Code synchronize_device() {
  return attempt([] { return detail::synchronize_device(), bring_findings(); });
}

Code create_stream(bool is_blocking, int priority, EmulatedStream** stream) {
  return attempt([&] { return *stream = emulation::create_stream(priority, is_blocking), success; });
}

Code destroy_stream(EmulatedStream* stream) {
  if (stream == nullptr)
    return refuse(invalid_handle, "the default stream cannot be destroyed");
  return attempt_on(stream, [&] { return emulation::destroy_stream(stream), success; });
}

Code synchronize(EmulatedStream* stream) {
  return attempt_on(stream, [&] { return emulation::synchronize(stream), bring_findings(); });
}

Code query(EmulatedStream* stream) {
  return attempt_on(stream, [&] { return emulation::is_done(stream) ? bring_findings() : not_ready; });
}

Code wait(EmulatedStream* stream, EmulatedEvent* event) {
  return attempt_on(stream, [&] { return attempt_on(event, [&] { return emulation::wait(stream, event), success; }); });
}

Code queue_call(EmulatedStream* stream, void (*function)(const void*), const void* data, std::size_t bytes) {
  std::vector<std::max_align_t> copy(ceil_div(bytes, sizeof(std::max_align_t)));
  __builtin_memcpy(copy.data(), data, bytes);
  return attempt_on(stream, [&] { return emulation::enqueue(stream, [=] { function(copy.data()); }), success; });
}

Code create_event(EmulatedEvent** event) {
  return attempt([&] { return *event = emulation::create_event(), success; });
}

Code destroy_event(EmulatedEvent* event) {
  return attempt_on(event, [&] { return emulation::destroy_event(event), success; });
}

Code record(EmulatedStream* stream, EmulatedEvent* event) {
  return attempt_on(stream,
                    [&] { return attempt_on(event, [&] { return emulation::record(stream, event), success; }); });
}

Code synchronize(EmulatedEvent* event) {
  return attempt_on(event, [&] { return emulation::synchronize(event), bring_findings(); });
}

Code query(EmulatedEvent* event) {
  return attempt_on(event, [&] { return emulation::is_done(event) ? bring_findings() : not_ready; });
}

Code elapsed_time(EmulatedEvent* start, EmulatedEvent* stop, float* milliseconds) {
  for (EmulatedEvent* const event : {start, stop})
    if (!emulation::is_live(event) || !emulation::was_recorded(event))
      return refuse(invalid_handle, "an event has not been recorded");
  const std::optional<double> elapsed = emulation::elapsed_milliseconds(start, stop);
  *milliseconds = static_cast<float>(elapsed.value_or(0));
  return elapsed ? success : not_ready;
}
}

} // namespace weft::emulator
