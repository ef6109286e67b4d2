// The threads, barrier and shared memory of a block, on AMD, on NVIDIA and on the host.
module;
#include <weft/attributes.hpp>
export module weft.runtime:block;
import weft.prelude.standard;

export namespace weft::detail {

/// The threads of every block that weft launches.
inline constexpr std::uint32_t block_threads = 256;

/// One block of a kernel. A kernel is written as phases, each a call of `each_thread`, so that the host can run
/// the same code with a loop for the threads. No kernel knows the width of a wavefront.
class Block {
public:
  constexpr Block(std::uint32_t index, std::uint32_t count, std::byte* shared)
      : index_{index}, count_{count}, shared_{shared} {}

  [[nodiscard]] constexpr std::uint32_t index() const { return index_; }
  [[nodiscard]] constexpr std::uint32_t count() const { return count_; }

  /// Returns the block's shared memory, which is aligned to 16 bytes.
  template <class T = std::byte>
  [[nodiscard]] WEFT_INLINE T* shared() const {
    return reinterpret_cast<T*>(shared_);
  }

  /// A GPU inlines the phase however long it is, because a call would move all that it captures out of the registers.
  template <std::invocable<std::uint32_t> Phase>
  WEFT_INLINE static void each_thread(const Phase& phase) {
#ifndef WEFT_DEVICE_PASS
    for (std::uint32_t thread = 0; thread < block_threads; ++thread)
      phase(thread);
#elif defined(__CUDA__)
    [[clang::always_inline]] phase(static_cast<std::uint32_t>(__nvvm_read_ptx_sreg_tid_x()));
#else
    [[clang::always_inline]] phase(__builtin_amdgcn_workitem_id_x());
#endif
  }

  /// Separates a phase that writes shared memory from one that reads it, or the reverse. The host's loops need none.
  WEFT_INLINE static void barrier() {
#if defined(WEFT_DEVICE_PASS) && defined(__CUDA__)
    __syncthreads();
#elif defined(WEFT_DEVICE_PASS)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#endif
  }

#ifdef WEFT_COMPILES_KERNELS
  /// The block that the calling GPU thread belongs to.
  WEFT_INLINE static Block current([[maybe_unused]] std::uint32_t count, [[maybe_unused]] std::byte* shared) {
#ifndef WEFT_DEVICE_PASS
    __builtin_unreachable();
#elif defined(__CUDA__)
    return {static_cast<std::uint32_t>(__nvvm_read_ptx_sreg_ctaid_x()), count, shared};
#else
    return {__builtin_amdgcn_workgroup_id_x(), count, shared};
#endif
  }
#endif

private:
  std::uint32_t index_;
  std::uint32_t count_;
  std::byte* shared_;
};

} // namespace weft::detail
