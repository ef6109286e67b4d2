module weft.runtime:staging_ring;
import weft.prelude.standard;
import weft.core;
import :backend;
import :copy;
import :spaces;
import :stream;
import :vectors;
import :workers;

namespace weft {

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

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
      ring->memory_ =
          static_cast<std::byte*>(backend::allocate(detail::SpaceKind::pinned, 2 * workers() * largest_chunk));
    if (ring->memory_ == nullptr)
      return false;

    const std::size_t chunk_bytes = std::clamp(round_up(copy.bytes / workers(), 4096), +smallest_chunk, +largest_chunk);
    std::atomic<std::size_t> next = 0;
    detail::parallel_for(static_cast<Index>(std::min(workers(), ceil_div(copy.bytes, chunk_bytes))), [&](Index worker) {
      const OnDevice on_device{stream.device()};
      std::byte* const memory = ring->memory_ + 2 * static_cast<std::size_t>(worker) * largest_chunk;
      Slot slots[] = {{stream, copy, memory}, {stream, copy, memory + largest_chunk}};
      for (std::size_t turn = 0, begin = 0; (begin = next.fetch_add(chunk_bytes)) < copy.bytes; turn ^= 1) {
        slots[turn].drain();
        slots[turn].start(begin, std::min(chunk_bytes, copy.bytes - begin));
      }
      for (Slot& slot : slots)
        slot.drain();
    });
    return true;
  }

private:
  static constexpr std::size_t smallest_chunk = mebibyte / 2; // the workers take turns at the runtime's lock
  static constexpr std::size_t largest_chunk = 2 * mebibyte;

  static std::size_t workers() { return std::min(detail::cpu_thread_count(), 16); }

  struct Slot {
    const StreamRef& stream;
    const detail::ByteCopy& copy;
    std::byte* memory;
    Event moved{{.timing = false}};
    std::span<std::byte> downloading = {};

    void start(std::size_t begin, std::size_t bytes) {
      const auto* const source = static_cast<const std::byte*>(copy.source) + begin;
      auto* const destination = static_cast<std::byte*>(copy.destination) + begin;
      if (copy.source_space == detail::SpaceKind::host) {
        write_past_cache(source, memory, bytes);
        backend::copy(stream.native_handle(), memory, destination, bytes);
      } else {
        backend::copy(stream.native_handle(), source, memory, bytes);
        downloading = {destination, bytes};
      }
      stream.record(moved);
    }

    void drain() {
      moved.synchronize();
      if (!downloading.empty())
        write_past_cache(memory, downloading.data(), downloading.size());
      downloading = {};
    }
  };

  static void write_past_cache(const void* source, void* destination, std::size_t bytes) {
    detail::stream_bytes(source, destination, bytes);
    detail::fence_streaming_stores();
  }

  std::mutex mutex_;
  std::byte* memory_ = nullptr;
};

} // namespace weft
