module;
#include <cstring>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;
import :memory_watch;

namespace weft {
namespace {

constexpr std::uint8_t poison = 0xff; // NaN in any float of 16 bits or more
constexpr std::size_t most_misuse_bytes = std::size_t{1} << 20;

/// Poisons device memory as it is freed. Doing so as it is handed out would race with a kernel on another stream.
class PoisonWhenFreed : public detail::ResourceCalls<PoisonWhenFreed> {
public:
  using Space = DeviceSpace;

  explicit PoisonWhenFreed(ResourceRef<Space> upstream) : upstream_{upstream} {}

  void* acquire(const detail::Request& request) { return detail::allocate_from(upstream_, request); }

  void release(void* pointer, const detail::Request& request) noexcept {
    // This fails after a kernel fault, in a callback and during a capture, and then the block stays as it is.
    static_cast<void>(
        try_call([&] { overwrite(Span{static_cast<std::byte*>(pointer), request.bytes}, request.stream); }));
    detail::deallocate_to(upstream_, pointer, request);
  }

private:
  /// A block that no work waits for must stay one, so that its next owner can use it on any stream.
  void overwrite(Span<std::byte> block, const StreamRef* stream) {
    const detail::KeepCallbacks no_destructors;
    const ScopedDevice scope{device_};
    if (stream != nullptr && detail::is_open(*stream) && !stream->is_done())
      return fill_bytes_async(*stream, block, poison);
    std::call_once(opened_, [&] { own_stream_.emplace(); });
    if (stream != nullptr && !detail::is_open(*stream) && !detail::StreamPoint{*stream}.is_done())
      return; // no work can be queued behind that of a destroyed stream
    fill_bytes_async(*own_stream_, block, poison);
    detail::StreamPoint{*own_stream_}.synchronize();
  }

  ResourceRef<Space> upstream_;
  int device_ = current_device();
  std::once_flag opened_;
  std::optional<Stream> own_stream_;
};

/// Poisons memory that the host can touch, as it is handed out.
template <class InSpace>
class PoisonWhenFresh : public detail::ResourceCalls<PoisonWhenFresh<InSpace>> {
public:
  using Space = InSpace;

  explicit PoisonWhenFresh(ResourceRef<Space> upstream) : upstream_{upstream} {}

  void* acquire(const detail::Request& request) {
    // The C library maps a block of this size afresh, and writing it would commit pages that a test may never touch.
    constexpr std::size_t mapped_bytes = std::size_t{64} << 20;
    void* const pointer = detail::allocate_from(upstream_, request);
    const bool is_mapped = std::same_as<Space, HostSpace> && request.bytes >= mapped_bytes;
    if (pointer != nullptr && request.stream == nullptr && !is_mapped)
      std::memset(pointer, poison, request.bytes);
    return pointer;
  }

  void release(void* pointer, const detail::Request& request) noexcept {
    detail::deallocate_to(upstream_, pointer, request);
  }

private:
  ResourceRef<Space> upstream_;
};

/// It is never destroyed, because static tensors are freed through it.
struct Watch {
  static Watch& instance() {
    static auto* const watch = new Watch;
    return *watch;
  }

  std::mutex mutex;
  std::string misuse;
  std::optional<ScopedGuards> guards;
  std::deque<PoisonWhenFreed> poisoners;
  std::deque<TrackingResource<ResourceRef<DeviceSpace>>> trackers;
};

template <class Space>
void poison_fresh_blocks() {
  static auto* const resource = new PoisonWhenFresh<Space>{default_resource<Space>()};
  set_default_resource<Space>(*resource);
}

} // namespace

void watch_memory(bool guards) {
  Watch& watch = Watch::instance();
  set_misuse_handler([&watch](const std::string& message) {
    const std::scoped_lock lock{watch.mutex};
    if (watch.misuse.size() < most_misuse_bytes)
      watch.misuse += message + "\n";
  });
  if (guards)
    watch.guards.emplace(); // they poison each block themselves
  for (const int device : ranges::views::indices(device_count())) {
    const ScopedDevice scope{device};
    if (!guards)
      set_default_resource<DeviceSpace>(watch.poisoners.emplace_back(default_resource()));
    set_default_resource<DeviceSpace>(watch.trackers.emplace_back(default_resource()));
  }
  poison_fresh_blocks<HostSpace>();
  poison_fresh_blocks<PinnedSpace>();
  poison_fresh_blocks<ManagedSpace>();
}

std::string take_misuse() {
  Watch& watch = Watch::instance();
  const std::scoped_lock lock{watch.mutex};
  return std::exchange(watch.misuse, {});
}

std::string end_memory_watch() {
  set_misuse_handler({});
  std::string leaks;
  for (const auto& tracker : Watch::instance().trackers)
    leaks += tracker.leak_report();
  return leaks;
}

} // namespace weft
