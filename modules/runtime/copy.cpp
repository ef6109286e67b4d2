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

/// Pinned chunks through which large copies of ordinary memory pass: the CPU workers fill or
/// empty one chunk while the GPU's copy engine moves another.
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
      ring->memory_ = static_cast<std::byte*>(backend::allocate(SpaceKind::pinned, slots * slot_bytes));
    if (ring->memory_ == nullptr)
      return false;

    Transfer transfer{stream, copy, ring->memory_};
    if (copy.source_space == SpaceKind::host)
      transfer.upload();
    else
      transfer.download();
    return true;
  }

private:
  static constexpr std::size_t slots = 4;
  static constexpr std::size_t slot_bytes = 8 * mebibyte;

  struct Transfer {
    const StreamRef& stream;
    const detail::ByteCopy& copy;
    std::byte* memory;
    std::size_t chunk_bytes = std::clamp(round_up(copy.bytes / 4, 4096), mebibyte, +slot_bytes);
    std::size_t chunks = ceil_div(copy.bytes, chunk_bytes);
    std::array<Event, slots> moved{};

    void upload() {
      for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
        moved[chunk % slots].synchronize();
        detail::copy_bytes(Cpu{}, source(chunk), slot(chunk), size(chunk));
        queue(chunk, slot(chunk), destination(chunk));
      }
      backend::synchronize(stream.native_handle());
    }

    void download() {
      for (std::size_t chunk = 0, queued = 0; chunk < chunks; ++chunk) {
        for (; queued < std::min(chunks, chunk + slots); ++queued)
          queue(queued, source(queued), slot(queued));
        moved[chunk % slots].synchronize();
        detail::copy_bytes(Cpu{}, slot(chunk), destination(chunk), size(chunk));
      }
    }

    void queue(std::size_t chunk, const void* from, void* to) {
      backend::copy(stream.native_handle(), from, to, size(chunk));
      stream.record(moved[chunk % slots]);
    }

    [[nodiscard]] std::size_t size(std::size_t chunk) const {
      return std::min(chunk_bytes, copy.bytes - chunk * chunk_bytes);
    }
    [[nodiscard]] std::byte* slot(std::size_t chunk) const { return memory + chunk % slots * slot_bytes; }
    [[nodiscard]] const std::byte* source(std::size_t chunk) const {
      return static_cast<const std::byte*>(copy.source) + chunk * chunk_bytes;
    }
    [[nodiscard]] std::byte* destination(std::size_t chunk) const {
      return static_cast<std::byte*>(copy.destination) + chunk * chunk_bytes;
    }
  };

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
  const std::size_t share = ceil_div(bytes, static_cast<std::size_t>(cpu_thread_count()));
  const std::size_t piece = std::max(round_up(share, 4096), mebibyte / 2);
  parallel_for(static_cast<Index>(ceil_div(bytes, piece)), [&](Index task) {
    const std::size_t begin = static_cast<std::size_t>(task) * piece;
    std::memcpy(static_cast<std::byte*>(destination) + begin, static_cast<const std::byte*>(source) + begin,
                std::min(piece, bytes - begin));
  });
}

void copy_bytes(const StreamRef& stream, const ByteCopy& copy) {
  const StreamState& state = StreamAccess::open(stream, "copy");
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
  if (copy.bytes < StagingRing::smallest_copy || !StagingRing::try_copy(stream, copy))
    backend::copy(state.handle, copy.source, copy.destination, copy.bytes);
  stream.synchronize();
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
