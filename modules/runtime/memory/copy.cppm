export module weft.runtime:copy;
import weft.prelude.standard;
import weft.core;
import :spaces;
import :span;
import :stream;
import :stream_checks;

export namespace weft::detail {

struct ByteCopy {
  const void* source;
  SpaceKind source_space;
  void* destination;
  SpaceKind destination_space;
  std::size_t bytes;
};

/// Queues a copy, and waits for it if either side is ordinary host memory. Overlap throws.
void copy_bytes(const StreamRef& stream, const ByteCopy& copy);

/// Copies between host memory that does not overlap, on the CPU workers.
void copy_bytes(Cpu, const void* source, void* destination, std::size_t bytes);

void fill_bytes(const StreamRef& stream, void* destination, SpaceKind space, std::size_t bytes, std::uint8_t value);
void fill_bytes(Cpu, void* destination, std::size_t bytes, std::uint8_t value);

/// Tells an owner that frees its memory in stream order about work on `stream`.
template <class Memory>
void declare_use(const StreamRef& stream, const Memory& memory) {
  if constexpr (requires { memory.used_on(stream); })
    memory.used_on(stream);
}

} // namespace weft::detail

namespace weft {

/// Memory that a copy or a fill may write.
template <class Range>
concept WritableMemory = ContiguousMemory<Range> && !std::is_const_v<detail::element_of<Range>> &&
                         std::is_trivially_copyable_v<detail::element_of<Range>>;

/// Memory with the same elements as `Destination`.
template <class Source, class Destination>
concept SameElementsAs = ContiguousMemory<Source> &&
                         std::same_as<std::remove_const_t<detail::element_of<Source>>, detail::element_of<Destination>>;

/// Device, pinned, registered or managed memory, which a stream can work on after the call has returned.
template <class Range>
concept PinnedOrOnDevice = ContiguousMemory<Range> && AccessibleFrom<detail::space_of<Range>, Gpu>;

template <class Source, class Destination>
void queue_copy(const StreamRef& stream, const Source& source, Destination& destination) {
  check(std::size(source) == std::size(destination), "copy: the source has {} elements and the destination {}",
        std::size(source), std::size(destination));
  detail::declare_use(stream, source);
  detail::declare_use(stream, destination);
  detail::copy_bytes(stream, {std::data(source), detail::kind_of<detail::space_of<Source>>, std::data(destination),
                              detail::kind_of<detail::space_of<Destination>>,
                              std::size(source) * sizeof(detail::element_of<Source>)});
}

} // namespace weft

export namespace weft {

/// Copies between any two spaces or devices on the current stream, and waits. Unequal sizes and overlap throw.
template <WritableMemory Destination, SameElementsAs<Destination> Source>
void copy(const Source& source, Destination&& destination) {
  const StreamRef stream = current_stream();
  if constexpr (PinnedOrOnDevice<Source> && PinnedOrOnDevice<Destination>)
    detail::check_not_capturing(stream, "copy");
  queue_copy(stream, source, destination);
  if constexpr (PinnedOrOnDevice<Source> && PinnedOrOnDevice<Destination>)
    stream.synchronize();
}

/// Queues a copy. Unequal sizes and overlap throw.
template <WritableMemory Destination, SameElementsAs<Destination> Source>
  requires PinnedOrOnDevice<Source> && PinnedOrOnDevice<Destination>
void copy_async(const StreamRef& stream, const Source& source, Destination&& destination) {
  queue_copy(stream, source, destination);
}

/// Queues a memset: every byte becomes `value`.
template <WritableMemory Destination>
  requires PinnedOrOnDevice<Destination>
void fill_bytes_async(const StreamRef& stream, Destination&& destination, std::uint8_t value) {
  detail::declare_use(stream, destination);
  detail::fill_bytes(stream, std::data(destination), detail::kind_of<detail::space_of<Destination>>,
                     std::size(destination) * sizeof(detail::element_of<Destination>), value);
}

/// Sets every byte to `value` on the current stream, and waits.
template <WritableMemory Destination>
  requires PinnedOrOnDevice<Destination>
void fill_bytes(Destination&& destination, std::uint8_t value) {
  const StreamRef stream = current_stream();
  detail::check_not_capturing(stream, "fill_bytes");
  fill_bytes_async(stream, destination, value);
  stream.synchronize();
}

} // namespace weft
