module;
#include <weft/attributes.hpp>
export module weft.kernel:block_reduce;
import weft.prelude.standard;
import weft.runtime;
import :packet;

export namespace weft::detail {

/// A value that each thread keeps from one phase to the next.
template <class T>
class PerThread {
public:
  [[nodiscard]] constexpr T& operator[](std::uint32_t thread) { return values_[thread % copies]; }

private:
#ifdef WEFT_DEVICE_PASS
  static constexpr std::uint32_t copies = 1;
#else
  static constexpr std::uint32_t copies = block_threads;
#endif
  T values_[copies]{};
};

/// Combines the values of each group of `lanes` threads, a power of two, into its first, as a tree in shared memory.
/// A group's threads are `spacing` apart, and it may be cut short by the end of the block.
template <class Value, class Combine>
WEFT_INLINE void combine_in_block(const Block& block, PerThread<Slot<Value>>& values, std::uint32_t lanes,
                                  const Combine& combine, const FastDivisor<std::uint32_t>& spacing = {}) {
  Slot<Value>* const shared = block.shared<Slot<Value>>();
  const auto lane_of = [&](std::uint32_t thread) { return thread / spacing & (lanes - 1); };
#pragma nounroll
  for (std::uint32_t half = lanes / 2; half > 0; half /= 2) {
    Block::each_thread([&](std::uint32_t thread) {
      if (lane_of(thread) - half < half)
        shared[thread] = values[thread];
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
      if (const std::uint32_t other = thread + half * spacing.divisor();
          lane_of(thread) < half && other < block_threads)
        values[thread].value = combine(values[thread].value, shared[other].value);
    });
  }
  if (lanes > 1)
    Block::barrier();
}

} // namespace weft::detail
