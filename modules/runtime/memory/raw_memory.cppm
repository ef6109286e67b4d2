export module weft.runtime:raw_memory;
import weft.prelude.standard;
import weft.core;
import :spaces;

export namespace weft::detail {

/// The largest request that is passed on. Rounding it up to any alignment cannot wrap.
inline constexpr std::size_t max_allocation_bytes = std::size_t{1} << 60;

[[noreturn]] void throw_out_of_memory(std::string_view who, std::size_t bytes);

/// Throws unless `alignment` is a power of two and `bytes` could exist.
void check_request(std::string_view who, std::size_t bytes, std::size_t alignment);

/// Returns the size of `count` elements, or throws out of memory.
template <class T>
[[nodiscard]] std::size_t bytes_of(std::size_t count) {
  if (count > max_allocation_bytes / sizeof(T))
    fail(ErrorCode::out_of_memory, "out of memory: {} elements of {} bytes were asked for", count, sizeof(T));
  return count * sizeof(T);
}

/// Allocates device, pinned or managed memory from the runtime, for the current device. Zero bytes are null.
[[nodiscard]] void* allocate_raw(SpaceKind space, std::size_t bytes, std::size_t alignment);

/// Returns the size of the live block that starts at `pointer`, if there is one.
[[nodiscard]] std::optional<std::size_t> raw_block_size(const void* pointer) noexcept;

/// Returns a block to the runtime, which waits for the device. Any other pointer is ignored.
void deallocate_raw(void* pointer) noexcept;

/// Pins a user's memory, and returns its address on the device. Throws if a byte is pinned already.
[[nodiscard]] void* register_raw(const void* pointer, std::size_t bytes, bool read_only);
void unregister_raw(const void* pointer) noexcept;

} // namespace weft::detail
