// The kernels of every reduction. The order in which values combine follows from the plan alone, and the plan from the
// layout alone, so a result has the same bits on every run.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:reduce_kernels;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :reduce_plan;
import :reduce_reader;
import :reduce_rows;

namespace weft {

using detail::Block;
using detail::block_threads;

/// Serves any plan. reductions.cppm says what a `Reduction` has.
template <class T, class Reduction>
struct ReduceKernel {
  using Accumulator = decltype(Reduction::identity);
  using Output = decltype(std::declval<const Reduction&>().result(std::declval<Accumulator>()));
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<T>, 8);
  static_assert(sizeof(Accumulator) <= 128, "a reduction's accumulator may have at most 128 bytes");

  Reduction reduction;
  Accumulator* partials; ///< With several splits: for each, a value for each lane of each kept packet.
  Index first_block;
  ReducePlan plan;

  struct Role {
    Index packet;
    std::uint32_t lane;
  };

  /// Neighbouring threads read neighbouring memory.
  [[nodiscard]] WEFT_INLINE Role role_of(Index group, std::uint32_t thread) const {
    const Index first = group * plan.block_packets;
    if (plan.along_rows)
      return {first + (thread >> std::countr_zero(plan.lanes)), thread & (plan.lanes - 1)};
    const std::uint32_t lane = thread / plan.spacing;
    return {lane < plan.lanes ? first + thread % plan.spacing : plan.kept.packets, lane};
  }

  [[nodiscard]] WEFT_INLINE detail::PacketPlace<2> place_of(const Role& role) const {
    return role.packet < plan.kept.packets ? plan.kept(role.packet) : detail::PacketPlace<2>{};
  }

  WEFT_INLINE void operator()(const Block& block) const {
    const Index number = first_block + block.index();
    const Index groups = plan.groups;
    const Index split = plan.splits == 1 ? 0 : static_cast<std::uint32_t>(number) / static_cast<std::uint32_t>(groups);
    const Index group = number - split * groups;

    detail::PerThread<detail::Slot<Accumulator>> totals[width];
    Block::each_thread([&](std::uint32_t thread) {
      detail::each_lane<width>(width, [&](std::uint32_t lane) { totals[lane][thread].value = reduction.identity; });
      const Role role = role_of(group, thread);
      const auto add = [&](std::uint32_t lane, const T& element, Index position) WEFT_INLINED {
        totals[lane][thread].value = reduction.combine(totals[lane][thread].value, reduction.lift(element, position));
      };
      if (const auto place = place_of(role); place.count > 0)
        ReduceReader<T, width, decltype(add)>{plan, place, split * plan.lanes + role.lane, add}.read_all();
      if (plan.kept.width == 1)
        detail::each_lane<width - 1>(width - 1, [&](std::uint32_t lane) {
          totals[0][thread].value = reduction.combine(totals[0][thread].value, totals[lane + 1][thread].value);
        });
    });

    const auto combine = [&](const Accumulator& a, const Accumulator& b) { return reduction.combine(a, b); };
    detail::each_lane<width>(plan.kept.width, [&](std::uint32_t lane) {
      detail::combine_in_block(block, totals[lane], plan.tree_lanes, combine, plan.spacing);
    });

    Block::each_thread([&](std::uint32_t thread) {
      const Role role = role_of(group, thread);
      if (role.lane != 0)
        return;
      const auto place = place_of(role);
      detail::each_lane<width>(place.count, [&](std::uint32_t lane) {
        if (plan.splits > 1)
          partials[(role.packet * plan.kept.width + lane) * plan.splits + split] = totals[lane][thread].value;
        else
          write(place, lane, totals[lane][thread].value);
      });
    });
  }

  WEFT_INLINE void write(const detail::PacketPlace<2>& place, std::uint32_t lane, const Accumulator& total) const {
    *reinterpret_cast<Output*>(place.addresses[1] + lane * plan.kept.x.strides[1]) = reduction.result(total);
  }
};

/// Combines the splits' partial results, with `lanes` threads for each output.
template <class First>
struct CombineSplitsKernel {
  using Accumulator = First::Accumulator;
  First first;
  std::uint32_t lanes;

  WEFT_INLINE void operator()(const Block& block) const {
    const ReducePlan& plan = first.plan;
    const auto output_of = [&](std::uint32_t thread) { return (block.index() * block_threads + thread) / lanes; };
    const auto place_of = [&](std::uint32_t thread) {
      return first.place_of({output_of(thread) / plan.kept.width, 0});
    };
    const auto combine = [&](const Accumulator& a, const Accumulator& b) { return first.reduction.combine(a, b); };

    detail::PerThread<detail::Slot<Accumulator>> totals;
    Block::each_thread([&](std::uint32_t thread) {
      totals[thread].value = first.reduction.identity;
      if (output_of(thread) % plan.kept.width < place_of(thread).count)
        for (std::uint32_t split = thread % lanes; split < plan.splits; split += lanes)
          totals[thread].value = combine(totals[thread].value, first.partials[output_of(thread) * plan.splits + split]);
    });
    detail::combine_in_block(block, totals, lanes, combine);
    Block::each_thread([&](std::uint32_t thread) {
      const std::uint32_t lane = output_of(thread) % plan.kept.width;
      if (const auto place = place_of(thread); thread % lanes == 0 && lane < place.count)
        first.write(place, lane, totals[thread].value);
    });
  }
};

template <class T, bool KeepsAxes, Executor E, class Reduction>
void launch_reduction(const E& executor, ReduceRequest request, const Reduction& reduction) {
  using Kernel = ReduceKernel<T, Reduction>;
  using Accumulator = Kernel::Accumulator;
  request.width = Kernel::width;
  Kernel kernel{reduction, nullptr, 0, plan_reduction(request)};
  const ReducePlan& plan = kernel.plan;
  if constexpr (KeepsAxes) { // a single output is not worth compiling more kernels
    const detail::PacketMap<2>& row = plan.reduced;
    const ShortRowReducer<T, Reduction> rows{
        reduction,
        {{row.addresses[0], row.addresses[1]}, static_cast<std::uint32_t>(row.x.length)},
        {row.x.strides[0], row.x.strides[1]}};
    if (plan.staged_rows > 0)
      return StagedRowKernel<T, Reduction>{rows, 0, plan.staged_rows, plan.kept}.launch(executor);
    if (plan.cross_rows)
      return detail::for_each_packet(executor, plan.kept, CrossRowReducer<T, Reduction, Kernel::width>{rows});
    if (plan.short_rows)
      return detail::for_each_packet(executor, plan.kept, rows);
  }

  const Index outputs = plan.kept.packets * plan.kept.width;
  Buffer<Accumulator, detail::ScratchSpace<E>> partials{
      static_cast<std::size_t>(plan.splits > 1 ? outputs * plan.splits : 0)};
  kernel.partials = partials.data();

  constexpr std::size_t shared_bytes = block_threads * sizeof(Accumulator);
  detail::launch_in_parts(executor, plan.groups * plan.splits, shared_bytes, kernel);
  if (plan.splits > 1) {
    const std::uint32_t lanes = std::min(std::bit_ceil(ceil_div(plan.splits, 8)), +block_threads);
    detail::launch(executor, {ceil_div(outputs * lanes, block_threads), shared_bytes},
                   CombineSplitsKernel<Kernel>{kernel, lanes});
  }
}

} // namespace weft
