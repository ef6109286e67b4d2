module weft.runtime;
import weft.prelude.standard;
import :backend;

namespace weft {
namespace {

thread_local int callback_depth = 0;

void check_device(const char* operation, int device) {
  check_outside_callback(operation);
  static_cast<void>(current_device());
  check(device >= 0 && device < device_count(), "{}: there is no device {}; this machine has {}", operation, device,
        device_count());
}

void restore_device(int device) noexcept { static_cast<void>(try_call(backend::set_device, device)); }

} // namespace

InsideCallback::InsideCallback() noexcept { ++callback_depth; }
InsideCallback::~InsideCallback() { --callback_depth; }
bool InsideCallback::active() noexcept { return callback_depth > 0; }

void check_outside_callback(const char* operation) {
  check(callback_depth == 0, "{}: the runtime must not be called from a stream callback or a kernel", operation);
}

OnDevice::OnDevice(int device) {
  if (const int current = current_device(); current != device) {
    backend::set_device(device);
    previous_ = current;
  }
}

OnDevice::~OnDevice() {
  if (previous_ >= 0)
    restore_device(previous_);
}

int device_count() noexcept { return backend::device_count(); }

int current_device() {
  const int count = backend::device_count();
  if (count == 0) [[unlikely]]
    detail::fail(ErrorCode::no_device,
                 "no usable GPU: this program was built for the {} platform, but {}. The host preset needs none.",
                 Gpu::name, backend::why_no_device());
  return count == 1 ? 0 : backend::get_device();
}

DeviceInfo device_info(int device) {
  check_device("device_info", device);
  return backend::device_info(device);
}

DeviceMemory device_memory(int device) {
  check_device("device_memory", device);
  const OnDevice on_device{device};
  return backend::device_memory();
}

ScopedDevice::ScopedDevice(int device) : previous_{current_device()} {
  check_device("ScopedDevice", device);
  if (device != previous_)
    backend::set_device(device);
}

// Whatever the scope did, a direct hipSetDevice included.
ScopedDevice::~ScopedDevice() {
  if (device_count() > 1)
    restore_device(previous_);
}

bool can_access_peer(int device, int peer) {
  check_device("can_access_peer", device);
  check_device("can_access_peer", peer);
  return device != peer && backend::can_access_peer(device, peer);
}

void enable_peer_access(int device, int peer) {
  check(can_access_peer(device, peer), "enable_peer_access: device {} is no peer of device {}", peer, device);
  const OnDevice on_device{device};
  backend::enable_peer_access(peer);
}

EmulationOptions emulation_options() { return backend::emulation_options(); }

void set_emulation_options(const EmulationOptions& options) { backend::set_emulation_options(options); }

void throw_hip_error(int code, std::source_location where) {
  const Status status = backend::describe_error(code, detail::message("{}:{}", {where.file_name(), where.line()}));
  detail::fail(status.code(), "{}", status.message());
}

} // namespace weft
