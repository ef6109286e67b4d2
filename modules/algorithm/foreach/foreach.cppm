module;
#include <weft/attributes.hpp>
export module weft.algorithm:foreach;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :index_walk;

namespace weft {

template <std::size_t Rank, class Function>
struct ForeachKernel {
  static constexpr std::size_t width = 2;
  static constexpr std::uint32_t resident_blocks = detail::resident_blocks_of<Function>;
  IndexWalk<Rank, 0, width> walk;
  Function function;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      auto own = walk.start(block.index(), thread);
      // The first lane is never further along the step axis than the others.
#pragma nounroll
      while (own.indices[0][0] < walk.step_length) {
#pragma unroll
        for (Extent<Rank>& index : own.indices) {
          if (index[0] < walk.step_length)
            function(std::as_const(index));
          index[0] += walk.plan.jump;
        }
      }
    });
  }
};

template <std::size_t Rank, class Function>
void run_foreach(const StreamRef& stream, const Extent<Rank>& shape, const Function& function) {
  if constexpr (Rank > 0) {
    const ForeachKernel<Rank, Function> kernel{{shape}, function};
    if (kernel.walk.plan.slab > 0)
      return detail::launch(stream, kernel.walk.grid(), kernel);
  }
  launch_wide_foreach(stream, shape, function);
}

template <std::size_t Rank, class Function>
void run_foreach(Cpu, const Extent<Rank>& shape, const Function& function) {
  if constexpr (Rank == 0)
    function(shape);
  else
    detail::for_each_piece(numel(shape), {}, [&](Index begin, Index end) {
      for_each_run<false>(shape, begin, end, [&](Extent<Rank> index, Index count) {
        for (const Index stop = index[Rank - 1] + count; index[Rank - 1] < stop; ++index[Rank - 1])
          function(std::as_const(index));
      });
    });
}

} // namespace weft

export namespace weft {

namespace detail {

/// A function that can be called, as a constant, with an index of a shape of `Rank`.
template <class Function, std::size_t Rank>
concept IndexFunction = std::invocable<const Function&, const Extent<Rank>&>;

} // namespace detail

/// Calls `function(index)` exactly once for each index of the shape, in parallel and in no particular order.
/// On a stream, the function is copied into a kernel: capture views and numbers, by value.
template <std::size_t Rank, detail::IndexFunction<Rank> Function>
void tensor_foreach(const Executor auto& executor, const Extent<Rank>& shape, const Function& function) {
  detail::check_kernel_function(executor, function);
  if (numel(shape) > 0)
    run_foreach(executor, shape, function);
}

template <std::size_t Rank, detail::IndexFunction<Rank> Function>
void tensor_foreach(const Extent<Rank>& shape, const Function& function) {
  tensor_foreach(current_stream(), shape, function);
}

} // namespace weft
