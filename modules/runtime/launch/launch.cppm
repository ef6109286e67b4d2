module;
#include <weft/attributes.hpp>
export module weft.runtime:launch;
import weft.prelude.standard;
import weft.core;
import :block;
import :spaces;
import :stream;

export namespace weft::detail {

/// AMD needs the threads of a launch to number under 2^32.
inline constexpr Index max_blocks = (Index{1} << 32) / block_threads - 1;

/// What every vendor accepts as the arguments of a kernel, and how much of that is left for a user's function.
inline constexpr std::size_t max_kernel_bytes = 4096;
inline constexpr std::size_t max_function_bytes = 3072;

struct Grid {
  Index blocks = 1;
  std::size_t shared_bytes = 0;
};

/// The shared memory that a block has on every GPU.
inline constexpr std::size_t usual_shared_bytes = std::size_t{48} << 10;

/// Returns what one block can have on a device, which is nearly all that a multiprocessor has.
[[nodiscard]] std::size_t most_shared_bytes(int device);

/// A kernel object without its type.
struct ErasedKernel {
  const void* object;
  std::size_t bytes;
  const void* gpu_entry;
  void (*host_entry)(const void* object, const Block& block);
};

void launch_erased(const StreamRef& stream, const ErasedKernel& kernel, Grid grid);
void launch_erased(Cpu, const ErasedKernel& kernel, Grid grid);

/// Throws if the emulation knows that `pointer` belongs to a device that the stream cannot reach.
void check_reachable(const StreamRef& stream, const void* pointer);

/// `check_reachable` for a tensor that one of weft's own calls may write.
void note_operand(const StreamRef& stream, const void* pointer);

/// Throws if one of the words is an address that a kernel on `stream` must not follow.
void check_captured_words(const StreamRef& stream, const void* words, std::size_t count);

/// A kernel may ask for so few registers that this many blocks fit on a multiprocessor. 0 leaves it to the compiler.
template <class Kernel>
inline constexpr std::uint32_t resident_blocks_of = 0;
template <class Kernel>
  requires requires { Kernel::resident_blocks; }
inline constexpr std::uint32_t resident_blocks_of<Kernel> = Kernel::resident_blocks;

} // namespace weft::detail

namespace weft {

#if defined(WEFT_COMPILES_KERNELS) && !defined(WEFT_PLATFORM_HOST)
template <class Kernel>
#ifdef WEFT_PLATFORM_NVIDIA
// `grid_constant` lets the kernel index its plan where it lies, instead of copying it.
__attribute__((global, flatten, launch_bounds(detail::block_threads, detail::resident_blocks_of<Kernel>))) void
gpu_entry(__attribute__((grid_constant)) const Kernel kernel,
#else
__attribute__((global, flatten,
               amdgpu_flat_work_group_size(1, detail::block_threads))) void gpu_entry(const Kernel kernel,
#endif
          std::uint32_t blocks) {
  extern __attribute__((shared, aligned(16))) std::byte weft_shared_memory[];
  kernel(detail::Block::current(blocks, weft_shared_memory));
}
#endif

template <class Kernel>
void host_entry(const void* kernel, const detail::Block& block) {
  (*static_cast<const Kernel*>(kernel))(block);
}

} // namespace weft

export namespace weft::detail {

/// Queues `kernel(block)` for each block of the grid.
template <class Kernel>
void launch(const StreamRef& stream, Grid grid, const Kernel& kernel) {
  static_assert(sizeof(Kernel) + sizeof(std::uint32_t) <= max_kernel_bytes,
                "the operands and the function of this call take more than the 4 KiB that a kernel can be given");
#ifdef WEFT_PLATFORM_HOST
  launch_erased(stream, {&kernel, sizeof kernel, nullptr, &host_entry<Kernel>}, grid);
#elif defined(WEFT_COMPILES_KERNELS)
  launch_erased(stream, {&kernel, sizeof kernel, reinterpret_cast<const void*>(&gpu_entry<Kernel>), nullptr}, grid);
#else
  static_assert(false, "this source launches a kernel: call weft_enable_kernels(<target>) in CMake. "
                       "In a module's interface, only a template can launch one");
  static_cast<void>(stream), static_cast<void>(grid), static_cast<void>(kernel);
#endif
}

/// Runs the same kernel on the host's threads, and returns when it has finished.
template <class Kernel>
void launch(Cpu cpu, Grid grid, const Kernel& kernel) {
  launch_erased(cpu, {&kernel, sizeof kernel, nullptr, &host_entry<Kernel>}, grid);
}

/// Refuses a user's function that cannot go to a kernel.
template <class Function>
void check_kernel_function(const StreamRef& stream, const Function& function) {
  static_assert(std::is_trivially_copyable_v<Function>,
                "a function for a kernel must be trivially copyable: capture views and numbers, not owners or strings");
  static_assert(sizeof(Function) <= max_function_bytes,
                "a function for a kernel may capture at most 3 KiB: put large data in a tensor and capture its view");
  static_assert(!std::is_pointer_v<Function>, "a kernel cannot call a host function pointer: wrap it in a lambda");
  // Padding holds stale bytes that can look like an address, so only a function without any is searched.
  if constexpr (__has_unique_object_representations(Function) && alignof(Function) >= alignof(void*))
    check_captured_words(stream, &function, sizeof function / sizeof(void*));
}

template <class Function>
void check_kernel_function(Cpu, const Function&) {}

} // namespace weft::detail
