module;
#include <cstring>
#include <pthread.h>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

std::uintptr_t top_of_stack() {
  thread_local const std::uintptr_t top = [] {
    pthread_attr_t attributes;
    void* bottom = nullptr;
    std::size_t bytes = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &bottom, &bytes);
      pthread_attr_destroy(&attributes);
    }
    // On a stack of the user's own, such as a fibre's, nothing is known.
    const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    const auto begin = reinterpret_cast<std::uintptr_t>(bottom);
    return here - begin < bytes ? begin + bytes : 0;
  }();
  return top;
}

void check_grid(detail::Grid grid, std::size_t most_shared_bytes = detail::usual_shared_bytes) {
  check(grid.blocks <= detail::max_blocks && grid.shared_bytes <= most_shared_bytes,
        "launch: {} blocks with {} bytes of shared memory are past the limits", grid.blocks, grid.shared_bytes);
}

} // namespace

namespace detail {

std::size_t most_shared_bytes(int device) { return backend::most_shared_bytes(device); }

void launch_erased(const StreamRef& stream, const ErasedKernel& kernel, Grid grid) {
  const StreamUse state{stream, "launch"};
  check_grid(grid, grid.shared_bytes > usual_shared_bytes ? most_shared_bytes(state->device) : usual_shared_bytes);
  if (grid.blocks == 0)
    return;
  const OnDevice on_device{state->device};
  backend::launch(stream, kernel, grid);
}

void launch_erased(Cpu, const ErasedKernel& kernel, Grid grid) {
  check_grid(grid);
  struct alignas(16) SharedWord {
    std::byte bytes[16];
  };
  for_each_piece(grid.blocks, {.least = 4}, [&](Index begin, Index end) {
    std::vector<SharedWord> shared(ceil_div(grid.shared_bytes, sizeof(SharedWord)));
    for (Index block = begin; block < end; ++block)
      kernel.host_entry(kernel.object, Block{static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(grid.blocks),
                                             reinterpret_cast<std::byte*>(shared.data())});
  });
}

void check_reachable(const StreamRef& stream, const void* pointer) {
  if constexpr (Gpu::is_emulated)
    backend::check_reachable(stream.device(), pointer);
}

void note_operand(const StreamRef& stream, const void* pointer) {
  check_reachable(stream, pointer);
  if constexpr (Gpu::is_emulated)
    if (kernel_emulator() != nullptr) {
      const OnDevice on_device{stream.device()};
      backend::note_operand(stream.native_handle(), pointer);
    }
}

void check_captured_words(const StreamRef& stream, const void* words, std::size_t count) {
  const auto innermost_frame = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  for (std::size_t word = 0; word < count; ++word) {
    const void* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), static_cast<const std::byte*>(words) + word * sizeof pointer,
                sizeof pointer);
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    check(address < innermost_frame || address >= top_of_stack() || is_registered(pointer),
          "a kernel's function holds the address {} on the host's stack; capture by value, not by reference", pointer);
    check_reachable(stream, pointer);
  }
}

} // namespace detail
} // namespace weft
