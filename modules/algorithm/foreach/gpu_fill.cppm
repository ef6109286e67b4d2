// fill_tensor on a stream.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:gpu_fill;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :cpu_fill;
import :index_walk;

namespace weft {

template <class T, std::size_t Rank, std::size_t StepAxis, class Function>
struct FillKernel {
  // Every lane holds a whole index in registers.
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<T>, Rank <= 5 ? 8 : 4);
  static constexpr std::size_t row_axis = Rank - 1 - StepAxis;
  using Values = detail::PacketOf<T, width>;

  IndexWalk<Rank, StepAxis, width> walk;
  T* data;
  Strides<Rank> strides;
  Function function;

  /// For the columns from `begin` to `end` of each row.
  FillKernel(T* first, const Layout<Rank>& layout, Index begin, Index end, const Function& value_at)
      : walk{with_row_length(layout.shape(), end - begin), layout.strides().data(), sizeof(T),
             Values::is_aligned(first)},
        data{first}, strides{layout.strides()}, function{value_at} {
    walk.first_column = static_cast<std::uint32_t>(begin);
    walk.plan.packed = walk.plan.packed && begin == 0;
  }

  static Extent<Rank> with_row_length(Extent<Rank> shape, Index length) {
    shape[row_axis] = length;
    return shape;
  }

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      if (walk.plan.window_blocks > 0)
        prefetch_row_ends(block.index(), thread);
      auto own = walk.start(block.index(), thread);
      auto& indices = own.indices;
      const Index leap = walk.plan.jump * strides[StepAxis];
      const auto offset_of = [&](std::size_t lane) {
        return walk.plan.packed ? own.positions[lane] : calculate_offset(indices[lane], strides);
      };

      if (walk.plan.vectors) {
        Index offset = offset_of(0);
#pragma nounroll
        for (; indices[width - 1][StepAxis] < walk.step_length; offset += leap) {
          Values values;
          detail::each_lane<width>(width, [&](std::uint32_t lane) {
            values[lane].value = convert<T>(function(std::as_const(indices[lane])));
            indices[lane][StepAxis] += walk.plan.jump;
          });
          values.store(data + offset);
        }
        if (indices[0][StepAxis] < walk.step_length) [[unlikely]]
          store_singly(indices, leap, [&](std::size_t lane) { return offset + static_cast<Index>(lane); });
      } else {
        store_singly(indices, leap, offset_of);
      }
    });
  }

  /// For rows that `try_fill` cannot split: the first blocks of each window fetch the next one's row ends in a burst.
  WEFT_INLINE void prefetch_row_ends(std::uint32_t block, std::uint32_t thread) const {
    const IndexWalkPlan& plan = walk.plan;
    const std::uint32_t window = plan.window_blocks * detail::block_threads * width;
    const std::uint32_t place = block & (plan.window_blocks - 1);
    const std::uint32_t begin = (block - place) * detail::block_threads * width + window;
    const std::uint32_t row = begin / plan.row + place * detail::block_threads + thread;
    if (row >= std::min(begin + window, plan.slab) / plan.row)
      return;
    const Extent<Rank> index = walk.index_at(row * plan.row.divisor());
    Index offset = calculate_offset(index, strides);
#pragma nounroll
    for (Index along = index[StepAxis]; along < walk.step_length; along += plan.jump) {
      detail::prefetch_partial_sectors(data + offset, plan.row.divisor() * sizeof(T));
      offset += plan.jump * strides[StepAxis];
    }
  }

  WEFT_INLINE void store_singly(Extent<Rank> (&indices)[width], Index leap, const auto& offset_of) const {
    Index offsets[width];
    detail::each_lane<width>(width, [&](std::uint32_t lane) { offsets[lane] = offset_of(lane); });
#pragma nounroll
    for (bool more = true; more;) {
      more = false;
      detail::each_lane<width>(width, [&](std::uint32_t lane) {
        if (indices[lane][StepAxis] < walk.step_length)
          data[offsets[lane]] = convert<T>(function(std::as_const(indices[lane])));
        offsets[lane] += leap;
        indices[lane][StepAxis] += walk.plan.jump;
        more |= indices[lane][StepAxis] < walk.step_length;
      });
    }
  }
};

/// Returns false if the shape is too large for this step axis.
///
/// A row that ends inside a memory sector makes the cache read that sector, and reads that trickle in among writes
/// keep turning the memory bus around. So such ends get a launch of their own.
template <std::size_t StepAxis, class T, std::size_t Rank, class Function>
bool try_fill(const StreamRef& stream, T* data, const Layout<Rank>& layout, const Function& function) {
  using Kernel = FillKernel<T, Rank, StepAxis, Function>;
  const Index row = layout.shape()[Kernel::row_axis];
  const Index whole =
      columns_in_whole_sectors({layout.shape().data(), Rank},
                               {reinterpret_cast<Index>(data), sizeof(T), layout.strides().data()}, Kernel::row_axis);
  const Kernel body{data, layout, 0, whole, function};
  if (body.walk.plan.slab == 0)
    return false;
  if (whole < row) {
    const Kernel ends{data, layout, whole, row, function};
    detail::launch(stream, ends.walk.grid(), ends);
  }
  detail::launch(stream, body.walk.grid(), body);
  return true;
}

/// A first axis that is short, such as a batch of one, leaves a thread no steps over which to spread its decoding.
/// It can take them along the rows, if those are long and are stored in whole packets.
template <class T, std::size_t Rank>
bool has_few_long_rows(const T* data, const Layout<Rank>& layout) {
  constexpr Index least_steps = 4;
  constexpr Index least_row = sizeof(T) < 4 ? least_steps * detail::sector_bytes / sizeof(T) : 2048;
  constexpr auto width = static_cast<Index>(detail::packet_width<T>);
  const Index row = layout.shape()[Rank - 1];
  Index starts = row == layout.numel() ? 0 : row;
  for (std::size_t axis = 0; axis + 1 < Rank; ++axis)
    starts |= layout.shape()[axis] > 1 ? layout.strides()[axis] : 0;
  return layout.shape()[0] < least_steps && row >= least_row && layout.strides()[Rank - 1] == 1 &&
         starts % width == 0 && detail::PacketOf<T, width>::is_aligned(data);
}

template <class T, std::size_t Rank, class Function>
void run_fill(const StreamRef& stream, T* data, const Layout<Rank>& layout, const Function& function) {
  if constexpr (Gpu::is_emulated && Rank > 0)
    if (detail::takes_cpu_paths())
      return fill_on_host_threads(stream, data, layout, function);
  if constexpr (Rank > 1)
    if ((lies_left(layout) || has_few_long_rows(data, layout)) && try_fill<Rank - 1>(stream, data, layout, function))
      return;
  if constexpr (Rank > 0)
    if (try_fill<0>(stream, data, layout, function))
      return;
  launch_wide_foreach(stream, layout.shape(), [data, strides = layout.strides(), function](const Extent<Rank>& index) {
    data[calculate_offset(index, strides)] = convert<T>(function(index));
  });
}

} // namespace weft
