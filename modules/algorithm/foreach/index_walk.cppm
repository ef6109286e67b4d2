// Visits the indices of a shape for a user's function.
//
// Decoding an index costs more than storing an element, so a GPU thread decodes a few indices once and then steps
// them along one slow axis. That axis is known at compile time, which lets the compiler hoist whatever the function
// computes from the other axes out of the loop.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:index_walk;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

namespace weft {

struct IndexWalkAxis {
  std::uint32_t slower = 1; ///< The product of the lengths that change more slowly.
  std::uint32_t length = 1;
};

/// The threads share out the "slab": the shape with its step axis cut down to `jump`.
struct IndexWalkPlan {
  detail::Radix radix;
  std::uint32_t slab = 0; ///< Its element count; 0 if 32 bits cannot describe it.
  Index jump = 1;
  Index steps = 1;
  FastDivisor<std::uint32_t> row;  ///< The elements that lie one after another,
  std::uint32_t window_blocks = 0; ///< and a power of two if their ends should be prefetched.
  bool packed = false;             ///< An element's offset is its position in the slab.
  bool vectors = false;            ///< A thread's elements are neighbours in one aligned packet.
};

struct IndexWalkRequest {
  std::span<const Index> shape;
  const Index* strides; ///< Null for index order.
  std::size_t step_axis;
  Index width;
  Index element_bytes;
  bool aligned;
};

IndexWalkPlan plan_index_walk(const IndexWalkRequest& request, IndexWalkAxis* axes);

/// Returns how many elements of each row fill whole memory sectors, if a large tensor has rows that start on a sector
/// and end inside one. Otherwise it returns the length of the row.
Index columns_in_whole_sectors(std::span<const Index> shape, const detail::Operand& tensor, std::size_t row_axis);

/// Returns whether the first axis changes faster in memory than the last.
template <std::size_t Rank>
bool lies_left(const Layout<Rank>& layout) {
  Index first = 0;
  Index last = 0;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    if (layout.shape()[axis] > 1) {
      last = detail::magnitude(layout.strides()[axis]);
      first = first == 0 ? last : first;
    }
  return first < last;
}

/// One GPU thread's `Width` indices.
template <std::size_t Rank, std::size_t StepAxis, std::size_t Width>
struct ThreadIndices {
  Extent<Rank> indices[Width];
  std::uint32_t positions[Width];
};

template <std::size_t Rank, std::size_t StepAxis, std::size_t Width>
struct IndexWalk {
  IndexWalkPlan plan;
  Index step_length;
  IndexWalkAxis axes[Rank];
  std::uint32_t first_column = 0; ///< Added to the index along the axis at the other end from the step axis.

  IndexWalk(const Extent<Rank>& shape, const Index* strides = nullptr, Index element_bytes = 0, bool aligned = false)
      : step_length{shape[StepAxis]} {
    plan = plan_index_walk({{shape.data(), Rank}, strides, StepAxis, Width, element_bytes, aligned}, axes);
  }

  [[nodiscard]] detail::Grid grid() const { return {ceil_div(Index{plan.slab}, detail::block_threads * Width)}; }

  [[nodiscard]] WEFT_INLINE Extent<Rank> index_at(std::uint32_t position) const {
    const detail::Digits digits = plan.radix(position);
    Extent<Rank> index;
#pragma unroll
    for (std::size_t axis = 0; axis < Rank; ++axis)
      index[axis] = digits.at(axes[axis].slower, axes[axis].length) +
                    (Rank > 1 && axis == Rank - 1 - StepAxis ? first_column : 0);
    return index;
  }

  /// A lane past the end of the slab starts past the end of the step axis.
  [[nodiscard]] WEFT_INLINE ThreadIndices<Rank, StepAxis, Width> start(std::uint32_t block,
                                                                       std::uint32_t thread) const {
    ThreadIndices<Rank, StepAxis, Width> own;
    const std::uint32_t first = block * detail::block_threads * Width + thread * (plan.vectors ? Width : 1);
#pragma unroll
    for (std::uint32_t lane = 0; lane < Width; ++lane) {
      const std::uint32_t position = first + lane * (plan.vectors ? 1 : detail::block_threads);
      own.indices[lane] = index_at(position);
      if (position >= plan.slab)
        own.indices[lane][StepAxis] = step_length;
      own.positions[lane] = position;
    }
    return own;
  }
};

/// For the rare shape that is both huge and short along its step axis.
template <std::size_t Rank, class Function>
struct WideForeachKernel {
  NdIter<Rank> indices;
  Function function;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      const Index threads = Index{block.count()} * detail::block_threads;
#pragma nounroll
      for (Index at = Index{block.index()} * detail::block_threads + thread; at < indices.size(); at += threads) {
        const Extent<Rank> index = indices(at);
        function(index);
      }
    });
  }
};

template <std::size_t Rank, class Function>
void launch_wide_foreach(const StreamRef& stream, const Extent<Rank>& shape, const Function& function) {
  const Index blocks = std::min(ceil_div(numel(shape), detail::block_threads), detail::plan_limits().launch_blocks);
  detail::launch(stream, {blocks}, WideForeachKernel<Rank, Function>{NdIter{shape}, function});
}

/// Calls `row(index, count)` for runs along the fastest axis that cover the positions from `begin` to `end`.
template <bool FirstAxisFastest, std::size_t Rank, class Row>
[[gnu::always_inline]] inline void for_each_run(const Extent<Rank> shape, Index begin, Index end, const Row& row) {
  constexpr auto axis_at = [](std::size_t pace) { return FirstAxisFastest ? pace : Rank - 1 - pace; };
  Extent<Rank> index;
  detail::PositionSplitter splitter{begin};
#pragma unroll
  for (std::size_t pace = 0; pace < Rank; ++pace)
    index[axis_at(pace)] = splitter.next(shape[axis_at(pace)]);
  while (begin < end) {
    const Index count = std::min(end - begin, shape[axis_at(0)] - index[axis_at(0)]);
    row(index, count);
    begin += count;
    index[axis_at(0)] = 0;
#pragma unroll
    for (std::size_t pace = 1; pace < Rank; ++pace) {
      if (++index[axis_at(pace)] < shape[axis_at(pace)])
        break;
      index[axis_at(pace)] = 0;
    }
  }
}

} // namespace weft
