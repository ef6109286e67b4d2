module;
#include <cstring>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :staging_ring;
import :stream_state;

namespace weft {
namespace {

using detail::SpaceKind;

/// One piece for each thread, because memcpy and memset are fastest on large ones.
constexpr detail::PieceRule byte_pieces{.least = Index{512} << 10, .multiple = 4096, .per_thread = 1};

void note_if_host_visible(const StreamRef& stream, const void* address, SpaceKind space) {
  if (space != SpaceKind::device)
    detail::note_host_copy(stream, address);
}

/// Returns when the copy, and all earlier work of the stream, has finished.
void copy_ordinary_memory(const StreamRef& stream, NativeStream handle, const detail::ByteCopy& copy) {
  if (copy.source_space != SpaceKind::device && copy.destination_space != SpaceKind::device) {
    stream.synchronize();
    return detail::copy_bytes(Cpu{}, copy.source, copy.destination, copy.bytes);
  }
  if (copy.bytes >= StagingRing::smallest_copy) {
    stream.synchronize(); // so that no CPU worker is kept waiting for earlier work
    if (StagingRing::try_copy(stream, copy))
      return backend::synchronize(handle);
  }
  if (copy.destination_space == SpaceKind::host)
    return backend::download(handle, copy.source, copy.destination, copy.bytes);
  backend::copy(handle, copy.source, copy.destination, copy.bytes);
  backend::synchronize(handle);
}

} // namespace

namespace detail {

void copy_bytes(Cpu, const void* source, void* destination, std::size_t bytes) {
  for_each_piece(static_cast<Index>(bytes), byte_pieces, [&](Index begin, Index end) {
    std::memcpy(static_cast<std::byte*>(destination) + begin, static_cast<const std::byte*>(source) + begin,
                end - begin);
  });
}

void fill_bytes(Cpu, void* destination, std::size_t bytes, std::uint8_t value) {
  for_each_piece(static_cast<Index>(bytes), byte_pieces, [&](Index begin, Index end) {
    std::memset(static_cast<std::byte*>(destination) + begin, value, end - begin);
  });
}

void copy_bytes(const StreamRef& stream, const ByteCopy& copy) {
  const auto from = reinterpret_cast<std::uintptr_t>(copy.source);
  const auto to = reinterpret_cast<std::uintptr_t>(copy.destination);
  check(std::max(from, to) - std::min(from, to) >= copy.bytes, "copy: the {} bytes at {} and at {} overlap", copy.bytes,
        copy.source, copy.destination);
  std::uint64_t epoch = 0;
  {
    const StreamUse state{stream, "copy"};
    if (copy.bytes == 0)
      return;
    const OnDevice on_device{state->device};
    if (copy.source_space != SpaceKind::host && copy.destination_space != SpaceKind::host) {
      backend::copy(state->handle, copy.source, copy.destination, copy.bytes);
      note_if_host_visible(stream, copy.source, copy.source_space);
      note_if_host_visible(stream, copy.destination, copy.destination_space);
      return;
    }
    state.refuse_capture();
    epoch = state->advance();
    copy_ordinary_memory(stream, state->handle, copy);
  }
  StreamAccess::state(stream)->end_wait(epoch);
}

void fill_bytes(const StreamRef& stream, void* destination, SpaceKind space, std::size_t bytes, std::uint8_t value) {
  const StreamUse state{stream, "fill_bytes"};
  if (bytes == 0)
    return;
  check_reachable(stream, destination);
  const OnDevice on_device{state->device};
  // Some runtimes keep the size of a memset in 32 bits.
  constexpr std::size_t piece = std::size_t{1} << 31;
  for (std::size_t begin = 0; begin < bytes; begin += piece)
    backend::fill(state->handle, static_cast<std::byte*>(destination) + begin, std::min(piece, bytes - begin), value);
  note_if_host_visible(stream, destination, space);
}

} // namespace detail
} // namespace weft
