export module weft.memory:misuse;
import weft.prelude.standard;
import weft.runtime;

export namespace weft {

/// Hears of a double free, a foreign pointer, a wrong size or a leak, none of which can throw where it is found.
/// It must not throw either. The faulty call has changed nothing.
using MisuseHandler = std::function<void(const std::string& message)>;

/// Returns the previous handler. An empty one, as at the start, prints to the standard error stream.
MisuseHandler set_misuse_handler(MisuseHandler handler);

namespace detail {
void report_misuse(const std::string& message) noexcept;
}

} // namespace weft

namespace weft {

/// Returns whether a block of `live_bytes`, if any, may be freed as one of `bytes`, and reports it if not.
bool is_valid_free(std::string_view who, const void* pointer, std::size_t bytes,
                   std::optional<std::size_t> live_bytes) noexcept;

/// Under AddressSanitizer, these make any access to the memory an error, and legal again.
void poison(const void* memory, std::size_t bytes) noexcept;
void unpoison(const void* memory, std::size_t bytes) noexcept;

} // namespace weft
