// The plainest kernel: a thread for each number.
module;
#include <weft/attributes.hpp>
export module weft.kernel:each_number;
import weft.prelude.standard;
import weft.tensor;
import :executor;

export namespace weft::detail {

// The blocks on a multiprocessor. Left alone, the compiler takes so many registers that loads are no longer hidden.
inline constexpr std::uint32_t usual_blocks = 4;
inline constexpr std::uint32_t unrolled_blocks = 3;

template <class Visit, std::uint32_t Blocks>
struct EachKernel {
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = Blocks;
  Index count;
  Visit visit;

  WEFT_INLINE void operator()(const Block& block) const {
    Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
      // A call would read the kernel's parameters through generic addresses.
      if (const Index number = Index{block.index()} * block_threads + thread; number < count) [[clang::always_inline]]
        visit(number);
    });
  }
};

/// Calls `visit(number)` for each number below `count`, on a thread of its own.
template <std::uint32_t Blocks = usual_blocks, std::invocable<Index> Visit>
void each_number(const Executor auto& executor, Index count, const Visit& visit) {
  if (count > 0)
    launch(executor, {ceil_div(count, Index{block_threads})}, EachKernel<Visit, Blocks>{count, visit});
}

template <std::uint32_t Blocks = usual_blocks, std::invocable<Index> Visit>
void each_number(DynamicExecutor executor, Index count, const Visit& visit) {
  with_executor(executor, [&](const auto& on) { each_number<Blocks>(on, count, visit); });
}

/// Divides a position that is not negative.
class Divider {
public:
  Divider() = default;
  /// A divisor of 0 goes with no positions.
  explicit Divider(Index divisor) : divisor_{static_cast<std::uint64_t>(std::max<Index>(divisor, 1))} {}

  struct Split {
    Index quotient;
    Index rest;
  };
  [[nodiscard]] WEFT_INLINE Split operator()(Index position) const {
    const auto quotient = static_cast<Index>(static_cast<std::uint64_t>(position) / divisor_);
    return {quotient, position - quotient * static_cast<Index>(divisor_.divisor())};
  }

private:
  FastDivisor<std::uint64_t> divisor_;
};

} // namespace weft::detail
