module;
#include <cstring>
module weft.catch2;
import weft.prelude.ranges;
import weft.prelude.standard;
import :memory_watch;

namespace weft {
namespace {

constexpr std::size_t most_misuse_bytes = std::size_t{1} << 20;

/// The C library maps a block of this size afresh, and writing it would commit pages that a test may never touch.
constexpr std::size_t mapped_bytes = std::size_t{64} << 20;

/// Returns a NaN of every float of 16 bits or more. Blocks take them in turn, so that two of unwritten integers differ.
std::uint16_t next_poison() {
  static std::atomic<unsigned> blocks = 0;
  return 0xffff - blocks++ % 16;
}

void poison_from_host(void* pointer, std::size_t bytes) {
  const std::uint16_t poison = next_poison();
  auto* const block = static_cast<std::byte*>(pointer);
  for (std::size_t at = 0; at + 2 <= bytes; at += 2)
    std::memcpy(block + at, &poison, 2);
  std::memcpy(block + bytes - bytes % 2, &poison, bytes % 2);
}

/// Poisons device memory as it is freed, and again as it is handed out, unless earlier work may still use it.
class DevicePoisoner : public detail::ResourceCalls<DevicePoisoner> {
public:
  using Space = DeviceSpace;

  DevicePoisoner(ResourceRef<Space> upstream, bool poisons_fresh)
      : upstream_{upstream}, poisons_fresh_{poisons_fresh} {}

  void* acquire(const detail::Request& request) {
    void* const pointer = detail::allocate_from(upstream_, request);
    if (pointer != nullptr && poisons_fresh_)
      static_cast<void>(try_call([&] { poison_fresh(pointer, request); }));
    return pointer;
  }

  void release(void* pointer, const detail::Request& request) noexcept {
    // This fails after a kernel fault, in a callback and during a capture, and then the block stays as it is.
    static_cast<void>(
        try_call([&] { overwrite(Span{static_cast<std::byte*>(pointer), request.bytes}, request.stream); }));
    detail::deallocate_to(upstream_, pointer, request);
  }

private:
  /// It waits for the poison, since the owner may use the block on any stream.
  void poison_fresh(void* pointer, const detail::Request& request) {
    const detail::KeepCallbacks no_destructors;
    if (request.stream != nullptr) {
      detail::check_not_capturing(*request.stream, "poison");
      if (!request.stream->is_done())
        return;
    }
    // The checker does not see the host's writes, so it still takes the block for uninitialised.
    if (Gpu::is_emulated)
      return poison_from_host(pointer, std::min(request.bytes, mapped_bytes));
    const ScopedDevice scope{device_};
    std::call_once(opened_, [&] { own_stream_.emplace(); });
    const ScopedStream on_own_stream{*own_stream_};
    const std::uint16_t poison = next_poison();
    Tensor<std::uint16_t, 1> word{Extent{1}, upstream_};
    copy_tensor(host_view(&poison, word.layout()), word);
    const Extent<1> shape{request.bytes / 2};
    copy_tensor(word.view().as_strided(shape, Strides<1>{0}),
                device_view(static_cast<std::uint16_t*>(pointer), Layout{shape}));
    detail::StreamPoint{*own_stream_}.synchronize();
  }

  /// A block that no work waits for must stay one, so that its next owner can use it on any stream.
  void overwrite(Span<std::byte> block, const StreamRef* stream) {
    const detail::KeepCallbacks no_destructors;
    const ScopedDevice scope{device_};
    if (stream != nullptr && detail::is_open(*stream) && !stream->is_done())
      return fill_bytes_async(*stream, block, 0xff);
    std::call_once(opened_, [&] { own_stream_.emplace(); });
    if (stream != nullptr && !detail::is_open(*stream) && !detail::StreamPoint{*stream}.is_done())
      return; // no work can be queued behind that of a destroyed stream
    fill_bytes_async(*own_stream_, block, 0xff);
    detail::StreamPoint{*own_stream_}.synchronize();
  }

  ResourceRef<Space> upstream_;
  bool poisons_fresh_;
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
    void* const pointer = detail::allocate_from(upstream_, request);
    const bool is_mapped = std::same_as<Space, HostSpace> && request.bytes >= mapped_bytes;
    if (pointer != nullptr && request.stream == nullptr && !is_mapped)
      poison_from_host(pointer, request.bytes);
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
  std::deque<DevicePoisoner> poisoners;
  std::deque<TrackingResource<ResourceRef<DeviceSpace>>> trackers;
};

template <class Space>
void poison_fresh_blocks() {
  static auto* const resource = new PoisonWhenFresh<Space>{default_resource<Space>()};
  set_default_resource<Space>(*resource);
}

} // namespace

void watch_memory(bool guards, bool is_sanitized) {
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
      set_default_resource<DeviceSpace>(watch.poisoners.emplace_back(default_resource(), !is_sanitized));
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
