export module weft.memory:hooks;
import weft.prelude.standard;

export namespace weft {

/// Functions by which an application takes over weft's allocations in `HostSpace`.
/// With none set, the system's serve. With only some set, allocating throws.
struct HostHooks {
  std::function<void*(std::size_t bytes)> malloc = {};
  std::function<void(void* pointer)> free = {};
  std::function<void*(std::size_t alignment, std::size_t bytes)> memalign = {};

  [[nodiscard]] bool any() const noexcept { return malloc || free || memalign; }
  [[nodiscard]] bool all() const noexcept { return malloc && free && memalign; }
};

/// Replaces all three hooks, for all threads.
void set_host_hooks(HostHooks hooks);

/// Returns the hooks in force.
[[nodiscard]] HostHooks host_hooks();

/// Goes back to the system's functions.
void clear_host_hooks();

/// Allocates through the `malloc` hook. Its exception passes unchanged, and its null means out of memory.
[[nodiscard]] void* host_malloc(std::size_t bytes);

/// Like `host_malloc`, through the `memalign` hook.
[[nodiscard]] void* host_memalign(std::size_t alignment, std::size_t bytes);

/// Calls the `free` that was in force when the block was made, or the present one for null. Its exception passes.
void host_free(void* pointer);

} // namespace weft

namespace weft {
/// Like `host_free`, but checks the size and drops the hook's exception.
void host_free_quietly(void* pointer, std::size_t bytes) noexcept;
} // namespace weft
