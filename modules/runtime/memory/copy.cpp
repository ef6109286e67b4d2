module;
#include <cstring>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

using detail::SpaceKind;
constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Calls `piece(begin, count)` at most once per thread, because memcpy and memset are fastest on large pieces.
void share_among_threads(std::size_t bytes, const std::invocable<std::size_t, std::size_t> auto& piece) {
  const std::size_t share = ceil_div(bytes, static_cast<std::size_t>(cpu_thread_count()));
  const std::size_t size = std::max(round_up(share, 4096), mebibyte / 2);
  detail::parallel_for(static_cast<Index>(ceil_div(bytes, size)), [&](Index task) {
    const std::size_t begin = static_cast<std::size_t>(task) * size;
    piece(begin, std::min(size, bytes - begin));
  });
}

/// Pinned chunks through which large copies of ordinary memory pass. Each CPU
/// worker fills or empties one of its two chunks while the GPU's copy engine moves the other.
class StagingRing {
public:
  /// Below this size the runtime's own pageable copy is as fast.
  static constexpr std::size_t smallest_copy = 4 * mebibyte;

  /// Runs the copy, unless another thread has the ring or there is no pinned memory for it.
  static bool try_copy(const StreamRef& stream, const detail::ByteCopy& copy) {
    static auto* const ring = new StagingRing; // the driver may be gone before static destructors run
    const std::unique_lock lock{ring->mutex_, std::try_to_lock};
    if (!lock)
      return false;
    if (ring->memory_ == nullptr)
      ring->memory_ = static_cast<std::byte*>(backend::allocate(SpaceKind::pinned, 2 * workers() * largest_chunk));
    if (ring->memory_ == nullptr)
      return false;

    const std::size_t chunk_bytes = std::clamp(round_up(copy.bytes / workers(), 4096), +smallest_chunk, +largest_chunk);
    std::atomic<std::size_t> next = 0;
    detail::parallel_for(static_cast<Index>(std::min(workers(), ceil_div(copy.bytes, chunk_bytes))), [&](Index worker) {
      const OnDevice on_device{stream.device()};
      std::byte* const memory = ring->memory_ + 2 * static_cast<std::size_t>(worker) * largest_chunk;
      Slot slots[] = {{stream, copy, memory}, {stream, copy, memory + largest_chunk}};
      for (std::size_t turn = 0, begin = 0; (begin = next.fetch_add(chunk_bytes)) < copy.bytes; turn ^= 1) {
        slots[turn].finish();
        slots[turn].start(begin, std::min(chunk_bytes, copy.bytes - begin));
      }
      for (Slot& slot : slots)
        slot.finish();
    });
    return true;
  }

private:
  static constexpr std::size_t smallest_chunk = mebibyte / 2; // the workers take turns at the runtime's lock
  static constexpr std::size_t largest_chunk = 2 * mebibyte;

  static std::size_t workers() { return std::min(cpu_thread_count(), 16); }

  struct Slot {
    const StreamRef& stream;
    const detail::ByteCopy& copy;
    std::byte* memory;
    Event moved{{.timing = false}};
    std::span<std::byte> downloading = {};

    void start(std::size_t begin, std::size_t bytes) {
      const auto* const source = static_cast<const std::byte*>(copy.source) + begin;
      auto* const destination = static_cast<std::byte*>(copy.destination) + begin;
      if (copy.source_space == SpaceKind::host) {
        write_past_cache(source, memory, bytes);
        backend::copy(stream.native_handle(), memory, destination, bytes);
      } else {
        backend::copy(stream.native_handle(), source, memory, bytes);
        downloading = {destination, bytes};
      }
      stream.record(moved);
    }

    void finish() {
      moved.synchronize();
      if (const auto destination = std::exchange(downloading, {}); !destination.empty())
        write_past_cache(memory, destination.data(), destination.size());
    }
  };

  static void write_past_cache(const void* source, void* destination, std::size_t bytes) {
    detail::stream_bytes(source, destination, bytes);
    detail::finish_streaming();
  }

  std::mutex mutex_;
  std::byte* memory_ = nullptr;
};

void note_if_host_visible(const StreamRef& stream, const void* address, SpaceKind space) {
  if (space != SpaceKind::device)
    detail::note_host_copy(stream, address);
}

} // namespace

namespace detail {

void copy_bytes(Cpu, const void* source, void* destination, std::size_t bytes) {
  share_among_threads(bytes, [&](std::size_t begin, std::size_t count) {
    std::memcpy(static_cast<std::byte*>(destination) + begin, static_cast<const std::byte*>(source) + begin, count);
  });
}

void fill_bytes(Cpu, void* destination, std::size_t bytes, std::uint8_t value) {
  share_among_threads(bytes, [&](std::size_t begin, std::size_t count) {
    std::memset(static_cast<std::byte*>(destination) + begin, value, count);
  });
}

void copy_bytes(const StreamRef& stream, const ByteCopy& copy) {
  StreamState& state = StreamAccess::open(stream, "copy");
  const auto from = reinterpret_cast<std::uintptr_t>(copy.source);
  const auto to = reinterpret_cast<std::uintptr_t>(copy.destination);
  check(std::max(from, to) - std::min(from, to) >= copy.bytes, "copy: the {} bytes at {} and at {} overlap", copy.bytes,
        copy.source, copy.destination);
  if (copy.bytes == 0)
    return;

  const OnDevice on_device{state.device};
  if (copy.source_space != SpaceKind::host && copy.destination_space != SpaceKind::host) {
    backend::copy(state.handle, copy.source, copy.destination, copy.bytes);
    note_if_host_visible(stream, copy.source, copy.source_space);
    note_if_host_visible(stream, copy.destination, copy.destination_space);
    return;
  }

  if (copy.source_space != SpaceKind::device && copy.destination_space != SpaceKind::device) {
    stream.synchronize();
    copy_bytes(Cpu{}, copy.source, copy.destination, copy.bytes);
    return;
  }
  const bool large = copy.bytes >= StagingRing::smallest_copy;
  if (large)
    stream.synchronize(); // so that no CPU worker is kept waiting for earlier work
  if (large && StagingRing::try_copy(stream, copy))
    return stream.synchronize();
  const std::uint64_t epoch = state.advance();
  if (copy.destination_space == SpaceKind::host) {
    backend::download(state.handle, copy.source, copy.destination, copy.bytes);
  } else {
    backend::copy(state.handle, copy.source, copy.destination, copy.bytes);
    backend::synchronize(state.handle);
  }
  state.end_wait(epoch);
}

void fill_bytes(const StreamRef& stream, void* destination, SpaceKind space, std::size_t bytes, std::uint8_t value) {
  const StreamState& state = StreamAccess::open(stream, "fill_bytes");
  if (bytes == 0)
    return;
  check_reachable(stream, destination);
  const OnDevice on_device{state.device};
  // Some runtimes keep the size of a memset in 32 bits.
  constexpr std::size_t piece = std::size_t{1} << 31;
  for (std::size_t begin = 0; begin < bytes; begin += piece)
    backend::fill(state.handle, static_cast<std::byte*>(destination) + begin, std::min(piece, bytes - begin), value);
  note_if_host_visible(stream, destination, space);
}

} // namespace detail
} // namespace weft
