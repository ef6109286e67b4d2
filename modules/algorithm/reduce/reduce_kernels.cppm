// The kernels of every reduction. The order in which values combine follows from the plan alone, and the plan from the
// layout alone, so a result has the same bits on every run.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:reduce_kernels;
import weft.prelude.standard;
import weft.tensor;
import :executor;
import :loop;
import :reduce_rows;
import :traversal;

export namespace weft::detail {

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

namespace weft {

using detail::Block;
using detail::block_threads;

/// Each output is shared among `lanes` threads of each of `splits` blocks.
struct ReducePlan {
  detail::Traversal<2> kept;     ///< The input and the output.
  detail::Traversal<2> reduced;  ///< The input and the position among the reduced elements.
  bool along_rows = false;       ///< Whether packets lie along a reduced axis, or else along a kept one.
  bool short_rows = false;       ///< Whether `ShortRowReducer` is the faster.
  bool cross_rows = false;       ///< Whether `CrossRowReducer` is faster still.
  std::uint32_t staged_rows = 0; ///< If `StagedRowKernel` is the fastest, the rows of each of its blocks.
  std::uint32_t lanes = 1;
  std::uint32_t tree_lanes = 1; ///< `lanes`, rounded up to a power of two.
  std::uint32_t splits = 1;
  std::uint32_t block_packets = 1;    ///< The kept packets of each block. Threads that are left over stay idle.
  FastDivisor<std::uint32_t> spacing; ///< From a thread to the next with the same output.
  Index groups = 1;                   ///< The blocks of each split.
};

struct ReduceRequest {
  std::span<const Index> shape;
  std::uint64_t reduced_axes; ///< A bit for each.
  detail::Operand input;
  detail::Operand output; ///< Its strides are those of the kept axes alone.
  Index width;
  bool needs_positions;
};

ReducePlan plan_reduction(const ReduceRequest& request);

/// A `Reduction` has an `identity`, and `lift(element, position)`, `combine(a, b)` and `finish(accumulator)`.
template <class T, class Reduction>
struct ReduceKernel {
  using Accumulator = decltype(Reduction::identity);
  using Output = decltype(std::declval<const Reduction&>().finish(std::declval<Accumulator>()));
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<T>, 8);
  static constexpr std::size_t loads_in_flight = 4;
  using Values = detail::PacketOf<T, width>;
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
      if (const auto place = place_of(role); place.count > 0)
        accumulate(place, split * plan.lanes + role.lane, [&](std::uint32_t lane, const Accumulator& value) {
          totals[lane][thread].value = reduction.combine(totals[lane][thread].value, value);
        });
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
    *reinterpret_cast<Output*>(place.addresses[1] + lane * plan.kept.x.strides[1]) = reduction.finish(total);
  }

  WEFT_INLINE void accumulate(const detail::PacketPlace<2>& output, Index first, const auto& add) const {
    const auto& row = plan.reduced.x;
    const Index step = Index{plan.lanes} * plan.splits;
    const Index stride = plan.along_rows ? row.strides[0] : plan.kept.x.strides[0];
    const Index position_stride = plan.along_rows ? row.strides[1] : 0;
    const auto add_packet = [&](const Values& values, std::uint32_t count, Index position, Index apart) WEFT_INLINED {
      detail::each_lane<width>(count, [&](std::uint32_t lane) WEFT_INLINED {
        add(lane, reduction.lift(values[lane].value, position + lane * apart));
      });
    };

    // Packets are aligned as counted from the tensor's lowest element, not by address, which must not affect the
    // order. So a lone row may have a head, which follows its other packets.
    const Index offset = (output.addresses[0] - plan.kept.addresses[0]) / Index{sizeof(T)};
    const std::uint32_t head = plan.reduced.flat ? static_cast<std::uint32_t>(-offset) & (plan.reduced.width - 1) : 0;
    const Index length = row.length - head;
    const Index start = output.addresses[0] + head * row.strides[0];

    // Along a single axis, a thread's packets lie evenly apart and need no decoding.
    Index packet = first;
    const Index leap = step * plan.reduced.width * row.strides[0];
    const auto position_of = [&](Index at) {
      return plan.reduced.addresses[1] + (head + at * plan.reduced.width) * row.strides[1];
    };
    Index address = start + plan.reduced.addresses[0] + first * plan.reduced.width * row.strides[0];
    Values values[loads_in_flight];
    if (plan.reduced.flat && plan.reduced.width * plan.kept.width == 1) {
      // Single elements, gathered from successive steps. Loads without a condition are all in flight at once, so those
      // past the end repeat the last.
      constexpr std::uint32_t batch = loads_in_flight * width;
      const auto add_batch = [&](std::uint32_t count) WEFT_INLINED {
        detail::each_lane<batch>(batch, [&](std::uint32_t ahead) WEFT_INLINED {
          values[ahead / width][ahead % width] = *reinterpret_cast<const detail::Slot<T>*>(address);
          address += ahead + 1 < count ? leap : 0;
          detail::make_opaque(address);
        });
        detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
          add_packet(values[ahead], count - std::min<std::uint32_t>(count, ahead * width), position_of(packet),
                     step * row.strides[1]);
          packet += Index{width} * step;
        });
        address += leap;
      };
#pragma nounroll
      while (packet + (batch - 1) * step < plan.reduced.packets)
        add_batch(batch);
      if (packet < plan.reduced.packets)
        add_batch(static_cast<std::uint32_t>(plan.reduced.packets - packet - 1) / static_cast<std::uint32_t>(step) + 1);
    } else if (plan.reduced.flat && (plan.along_rows || output.count == width) &&
               Values::is_aligned(reinterpret_cast<const void*>(address))) {
      const Index whole = std::min(plan.reduced.packets, plan.along_rows ? length / Index{width} : length);
#pragma nounroll
      while (packet < whole) {
        detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
          values[ahead] = Values::load(
              reinterpret_cast<const void*>(packet + ahead * step < whole ? address + ahead * leap : address));
        });
        if constexpr (sizeof(T) < 4) // wider elements gain nothing by it, and lose on short rows
          detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t at) { values[at].keep_load_early(); });
        detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
          if (packet < whole) {
            add_packet(values[ahead], width, position_of(packet), position_stride);
            packet += step;
          }
        });
        address += Index{loads_in_flight} * leap;
      }
    }

#pragma nounroll
    for (; packet < plan.reduced.packets + (head > 0 ? 1 : 0); packet += step) {
      const bool is_head = packet == plan.reduced.packets;
      const detail::PacketPlace<2> place = plan.reduced(is_head ? 0 : packet);
      const std::uint32_t skipped = is_head ? 0 : head;
      std::uint32_t count = plan.along_rows ? place.count : output.count;
      if (head > 0)
        count =
            is_head ? head : static_cast<std::uint32_t>(std::clamp<Index>(length - packet * Index{width}, 0, width));
      add_packet(
          detail::load_packet<T, width>(output.addresses[0] + place.addresses[0] + skipped * stride, stride, count),
          count, place.addresses[1] + skipped * position_stride, position_stride);
    }
  }
};

/// Combines the splits' partial results, with `lanes` threads for each output.
template <class First>
struct ReduceFinishKernel {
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
    const detail::Traversal<2>& row = plan.reduced;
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
                   ReduceFinishKernel<Kernel>{kernel, lanes});
  }
}

} // namespace weft
