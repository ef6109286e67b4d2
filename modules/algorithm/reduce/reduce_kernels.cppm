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
  // Eight candidates with their positions would else leave room for two blocks, and too few loads in flight.
  static constexpr std::uint32_t resident_blocks =
      width == 8 && requires { requires Reduction::needs_positions; } ? 3 : 0;
  static_assert(sizeof(Accumulator) <= 128, "a reduction's accumulator may have at most 128 bytes");

  Reduction reduction;
  Accumulator* partials; ///< If the plan has several parts: for each lane of each kept packet, a value for each split.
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
      const auto add_to = [&](std::uint32_t lane, const Accumulator& more) WEFT_INLINED {
        totals[lane][thread].value = reduction.combine(totals[lane][thread].value, more);
      };
      const auto add = [&](const detail::PacketOf<T, width>& values, std::uint32_t count, Index first, Index apart)
                           WEFT_INLINED {
                             if constexpr (requires { reduction.lift_packet(values, first, apart); })
                               if (plan.kept.width == 1 && count == width)
                                 return add_to(0, reduction.lift_packet(values, first, apart));
                             detail::each_lane<width>(count, [&](std::uint32_t lane) WEFT_INLINED {
                               add_to(lane, reduction.lift(values[lane].value, first + lane * apart));
                             });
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
        if (partials != nullptr)
          partials[(role.packet * plan.kept.width + lane) * plan.splits + split] = totals[lane][thread].value;
        else
          write(place.addresses[1] + lane * plan.kept.x.strides[1], totals[lane][thread].value);
      });
    });
  }

  WEFT_INLINE void write(Index address, const Accumulator& total) const {
    *reinterpret_cast<Output*>(address) = reduction.result(total);
  }
};

/// Combines the partial results, with `lanes` threads for each output.
template <class First>
struct CombinePartsKernel {
  using Accumulator = First::Accumulator;
  Index first_block;
  First first;
  std::uint32_t lanes;

  /// Returns 0 for a lane past the end of a row, or past all the outputs.
  [[nodiscard]] WEFT_INLINE Index address_of(Index output) const {
    const ReducePlan& plan = first.plan;
    const Index column = output * plan.folded;
    const auto lane = static_cast<std::uint32_t>(column) & (plan.kept.width - 1);
    const auto place = first.place_of({column >> std::countr_zero(plan.kept.width), 0});
    if (lane >= place.count)
      return 0;
    return place.addresses[1] + (plan.folded > 1 ? output * plan.folded_stride : lane * plan.kept.x.strides[1]);
  }

  WEFT_INLINE void operator()(const Block& block) const {
    const Index parts = first.plan.parts();
    const auto output_of = [&](std::uint32_t thread) {
      return ((first_block + block.index()) * block_threads + thread) >> std::countr_zero(lanes);
    };
    const auto combine = [&](const Accumulator& a, const Accumulator& b) { return first.reduction.combine(a, b); };

    detail::PerThread<detail::Slot<Accumulator>> totals;
    Block::each_thread([&](std::uint32_t thread) {
      totals[thread].value = first.reduction.identity;
      if (address_of(output_of(thread)) != 0)
        for (std::uint32_t part = thread % lanes; part < parts; part += lanes)
          totals[thread].value = combine(totals[thread].value, first.partials[output_of(thread) * parts + part]);
    });
    detail::combine_in_block(block, totals, lanes, combine);
    Block::each_thread([&](std::uint32_t thread) {
      if (const Index address = address_of(output_of(thread)); thread % lanes == 0 && address != 0)
        first.write(address, totals[thread].value);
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

  const Index columns = plan.kept.packets * plan.kept.width;
  Buffer<Accumulator, detail::ScratchSpace<E>> partials{
      static_cast<std::size_t>(plan.parts() > 1 ? columns * plan.splits : 0)};
  kernel.partials = plan.parts() > 1 ? partials.data() : nullptr;

  constexpr std::size_t shared_bytes = block_threads * sizeof(Accumulator);
  detail::launch_in_parts(executor, plan.groups * plan.splits, shared_bytes, kernel);
  if (plan.parts() > 1) {
    CombinePartsKernel<Kernel> second{0, kernel, std::min(std::bit_ceil(ceil_div(plan.parts(), 8)), +block_threads)};
    detail::launch_in_parts(executor, ceil_div(columns / plan.folded * second.lanes, block_threads), shared_bytes,
                            second);
  }
}

} // namespace weft
