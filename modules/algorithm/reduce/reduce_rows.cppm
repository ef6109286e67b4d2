// Reductions that give a thread whole rows, so short that `ReduceKernel` would spend its time on finding roles.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:reduce_rows;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

namespace weft {

/// Reads each row where it lies.
template <class T, class Reduction>
struct ShortRowReducer {
  using Accumulator = decltype(Reduction::identity);
  static constexpr std::uint32_t packets_per_thread = 8;
  static constexpr std::uint32_t loads_in_flight = std::min<std::size_t>(4 * detail::packet_width<T>, 8);
  Reduction reduction;
  detail::PacketPlace<2> row; ///< All of it, relative to an output's place.
  Index strides[2];

  WEFT_INLINE void operator()(const detail::PacketPlace<2>& output, const Index* /*output_strides*/) const {
    if (output.count == 0) // past the edge of a tile
      return;
    Accumulator total = reduction.identity;
    Index address = output.addresses[0] + row.addresses[0];
#pragma nounroll
    for (std::uint32_t first = 0; first < row.count; first += loads_in_flight) {
      const auto values = detail::gather_packet<T, loads_in_flight>(address, strides[0], row.count - first);
      detail::each_lane<loads_in_flight>(
          row.count - first, [&](std::uint32_t lane) WEFT_INLINED { add(total, values[lane].value, first + lane); });
      address += loads_in_flight * strides[0];
    }
    write(output, total);
  }

  WEFT_INLINE void add(Accumulator& total, const T& element, std::uint32_t at) const {
    total = reduction.combine(total, reduction.lift(element, row.addresses[1] + at * strides[1]));
  }

  WEFT_INLINE void write(const detail::PacketPlace<2>& output, const Accumulator& total) const {
    *reinterpret_cast<decltype(reduction.result(total))*>(output.addresses[1]) = reduction.result(total);
  }
};

/// For rows that lie across the fastest axis. A thread takes a packet of neighbouring rows.
template <class T, class Reduction, std::size_t Width>
struct CrossRowReducer {
  static constexpr std::uint32_t packets_per_thread = 1;
  ShortRowReducer<T, Reduction> rows;

  WEFT_INLINE void operator()(const detail::PacketPlace<2>& outputs, const Index* strides) const {
    const Reduction& reduction = rows.reduction;
    detail::Slot<decltype(Reduction::identity)> totals[Width];
    detail::each_lane<Width>(Width, [&](std::uint32_t lane) { totals[lane].value = reduction.identity; });
    const auto load = [&](std::uint32_t at) WEFT_INLINED {
      const Index address = outputs.addresses[0] + rows.row.addresses[0] + at * rows.strides[0];
      return detail::load_packet<T, Width>(address, strides[0], outputs.count);
    };
    const auto add = [&](const detail::PacketOf<T, Width>& values, std::uint32_t at) WEFT_INLINED {
      detail::each_lane<Width>(outputs.count, [&](std::uint32_t lane) WEFT_INLINED {
        rows.add(totals[lane].value, values[lane].value, at);
      });
    };

#pragma nounroll
    for (std::uint32_t at = 0; at < rows.row.count; at += 2) {
      const std::uint32_t next = std::min(at + 1, rows.row.count - 1);
      const detail::PacketOf<T, Width> values[2] = {load(at), load(next)};
      values[1].keep_load_early();
      add(values[0], at);
      if (next > at)
        add(values[1], next);
    }

    detail::PacketOf<decltype(reduction.result(reduction.identity)), Width> results;
    detail::each_lane<Width>(Width,
                             [&](std::uint32_t lane) { results[lane].value = reduction.result(totals[lane].value); });
    detail::store_packet(results, outputs.addresses[1], strides[1], outputs.count);
  }
};

/// For rows that follow one another without a gap. A block copies its rows to shared memory first, so that a warp loads
/// neighbouring packets however the rows are aligned.
template <class T, class Reduction>
struct StagedRowKernel {
  static constexpr std::uint32_t width = detail::packet_width<T>;
  static constexpr std::uint32_t loads_in_flight = 4;
  using Values = detail::PacketOf<T, width>;
  ShortRowReducer<T, Reduction> rows;
  Index first_block;
  std::uint32_t block_rows;
  detail::PacketMap<2> outputs;

  void launch(const auto& executor) {
    const std::size_t shared_bytes = sizeof(T) * block_rows * rows.row.count;
    detail::launch_in_parts(executor, ceil_div(outputs.packets, block_rows), shared_bytes, *this);
  }

  WEFT_INLINE void operator()(const detail::Block& block) const {
    const Index first = (first_block + block.index()) * block_rows;
    const auto count = static_cast<std::uint32_t>(std::min<Index>(outputs.packets - first, block_rows));
    const std::uint32_t length = rows.row.count;
    const Index start = outputs.addresses[0] + rows.row.addresses[0] + first * length * Index{sizeof(T)};
    detail::Block::each_thread([&](std::uint32_t thread) { stage(block, thread, start, count * length); });
    detail::Block::barrier();
    detail::Block::each_thread([&](std::uint32_t thread) {
#pragma nounroll
      for (std::uint32_t row = thread; row < count; row += detail::block_threads) {
        const auto* const values = block.shared<detail::Slot<T>>() + std::size_t{row} * length;
        auto total = rows.reduction.identity;
        for (std::uint32_t at = 0; at < length; ++at)
          rows.add(total, values[at].value, at);
        rows.write(outputs(first + row), total);
      }
    });
  }

  WEFT_INLINE static void stage(const detail::Block& block, std::uint32_t thread, Index start, std::uint32_t elements) {
    const std::uint32_t packets = Values::is_aligned(reinterpret_cast<const void*>(start)) ? elements / width : 0;
#pragma nounroll
    for (std::uint32_t first = thread; first < packets; first += loads_in_flight * detail::block_threads) {
      const auto packet_of = [&](std::uint32_t ahead) { return first + ahead * detail::block_threads; };
      Values values[loads_in_flight];
      detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
        const std::uint32_t packet = packet_of(ahead) < packets ? packet_of(ahead) : first;
        values[ahead] = Values::load(reinterpret_cast<const Values*>(start) + packet);
      });
      detail::each_lane<loads_in_flight>(loads_in_flight,
                                         [&](std::uint32_t ahead) { values[ahead].keep_load_early(); });
      detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
        if (packet_of(ahead) < packets)
          values[ahead].store(block.shared<Values>() + packet_of(ahead));
      });
    }
    for (std::uint32_t at = packets * width + thread; at < elements; at += detail::block_threads)
      block.shared<detail::Slot<T>>()[at] = reinterpret_cast<const detail::Slot<T>*>(start)[at];
  }
};

} // namespace weft
