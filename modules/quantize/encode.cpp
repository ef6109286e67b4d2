// The kernel of quantize. A short block takes one pass, in which its threads share their ranges. A long one takes two.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :code_packer;
import :code_runs;
import :code_stage;
import :element_encoder;
import :rows;
import :scale_chooser;

namespace weft {
namespace {

using detail::Block;
using detail::block_threads;
using detail::DynamicQuantized;
using detail::DynamicView;

constexpr std::size_t width = ElementEncoder::width;

/// Each thread of a group reads the ranges of all, so a larger one would cost more than a second pass.
constexpr Index largest_group = 16;

enum class Pass : std::uint8_t { only, measuring, encoding };

template <class T>
struct EncodePlan {
  RunMap<T, width> map;
  ScaleChooser choose;
  ElementEncoder encode;
  CodePacker packer;
  std::uint32_t group; ///< Of threads, which lie in one block of the tensor.
  Index scale_bytes = 0;
  Index scales = 0;
  std::uint8_t* zero_points = nullptr;
  BlockRange* ranges = nullptr; ///< Between two passes. They lie as the scales do.
};

/// `IsFlat` is for a common element and a flat map.
template <class T, class Element, bool IsFlat>
struct EncodeKernel : EncodePlan<T> {
  static constexpr bool is_common = flat_bits<Element> > 0;
  static constexpr std::uint32_t resident_blocks = !is_common ? 3 : sizeof(T) > 2 ? 5 : IsFlat ? 8 : 6;
  using Plan = EncodePlan<T>;
  using Plan::choose, Plan::encode, Plan::group, Plan::map, Plan::packer, Plan::ranges, Plan::scale_bytes, Plan::scales,
      Plan::zero_points;
  using Run = detail::PacketOf<T, width>;
  Pass pass;
  Index first_block = 0;

  struct Shared {
    BlockRange ranges[block_threads];
    CodeStage<width> stage; ///< Unless the map is flat.
  };

  [[nodiscard]] WEFT_INLINE bool is_staged() const {
    return !IsFlat && (is_common || !map.is_flat()) && pass != Pass::measuring;
  }
  [[nodiscard]] std::size_t shared_bytes() const { return is_staged() ? sizeof(Shared) : sizeof(Shared::ranges); }

  WEFT_INLINE void operator()(const Block& block) const {
    detail::PerThread<RunPlace> places;
    detail::PerThread<Run> runs;
    Shared& shared = *block.shared<Shared>();
    const auto slot_of = [&](std::uint32_t thread) { return IsFlat ? thread : map.slot_of(thread); };
    Block::each_thread([&](std::uint32_t thread) {
      const Index run = IsFlat ? (first_block + block.index()) * block_threads + thread
                               : map.run_in(first_block + block.index(), slot_of(thread));
      if (run >= map.runs()) // and so is all of its group
        return;
      const RunPlace place = places[thread] = map.template at<IsFlat ? flat_bits<Element> : 0>(run);
      runs[thread] = IsFlat ? Run::load(reinterpret_cast<const void*>(place.values))
                            : detail::load_packet<T, width>(place.values, map.value_step(), place.count);
      shared.ranges[slot_of(thread)] = range_of(runs[thread], place.count);
    });
    if (group > 1 && pass != Pass::encoding)
      Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
      const RunPlace& place = places[thread];
      const std::uint32_t slot = slot_of(thread);
      if (is_staged())
        shared.stage.place(slot, place.codes, known_packer().bytes_of(place.count));
      if (place.count == 0 || (pass == Pass::measuring && (slot & (group - 1)) != 0))
        return;
      const BlockRange range =
          pass == Pass::encoding ? ranges[place.scale] : range_of_group(shared.ranges + (slot & -group));
      if (pass != Pass::measuring)
        return write(place, runs[thread], range, [&](const CodeWords<width>& codes) WEFT_INLINED {
          is_staged() ? shared.stage.put(slot, codes, known_packer())
                      : packer.template store<width>(codes, place.codes, width);
        });
      detail::raise_atomically(ranges[place.scale].above, range.above);
      if (needs_both_ends())
        detail::raise_atomically(ranges[place.scale].below, range.below);
    });
    if (is_staged()) {
      Block::barrier();
      Block::each_thread([&](std::uint32_t thread) { shared.stage.store(thread, known_packer()); });
    }
  }

  /// With what the compiler can know of it.
  [[nodiscard]] WEFT_INLINE CodePacker known_packer() const {
    CodePacker known = packer;
    if constexpr (is_common) {
      known.stored_bits = flat_bits<Element>;
      known.packing = Packing::low_first;
    }
    return known;
  }

  [[nodiscard]] WEFT_INLINE bool needs_both_ends() const { return !is_common && choose.needs_both_ends(); }

  [[nodiscard]] WEFT_INLINE BlockRange range_of(const Run& run, std::uint32_t count) const {
    if (!needs_both_ends()) // the lanes past the count are zeros
      return {BlockRange::key_of(detail::largest_magnitude(run))};
    float above = -std::numeric_limits<float>::infinity();
    float below = above;
    detail::each_lane<width>(count, [&](std::uint32_t lane) WEFT_INLINED {
      const float value = run[lane].value;
      above = __builtin_elementwise_maximum(above, value);
      below = __builtin_elementwise_maximum(below, -value);
    });
    return {BlockRange::key_of(above), BlockRange::key_of(below)};
  }

  [[nodiscard]] WEFT_INLINE BlockRange range_of_group(const BlockRange* members) const {
    BlockRange range = members[0];
    if (group > 1) {
#pragma nounroll
      for (std::uint32_t member = 0; member < group; member += 2) {
        const auto pair = detail::Packet<BlockRange, 2>::load(members + member);
        range.join(pair[0]);
        range.join(pair[1]);
      }
    }
    return range;
  }

  WEFT_INLINE void write(const RunPlace& place, const Run& run, const BlockRange& range, const auto& store) const {
    const float above = BlockRange::value_of(range.above);
    const Scaling scaling = is_common ? choose.for_magnitude(above) : choose(range);
    if (place.is_first)
      write_scale(place.scale, scaling);

    ElementEncoder::Values values;
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED { values[lane] = run[lane].value; });
    if (needs_both_ends())
      ElementEncoder::each(values, [&](float value) WEFT_INLINED { return value / scaling.factor; });
    else
      ElementEncoder::each(values, [&](float value) WEFT_INLINED { return value * scaling.factor; });
    // Processors disagree on the sign of the NaN that they make.
    if (!__builtin_isfinite(above * scaling.factor)) [[unlikely]]
      ElementEncoder::each(values, [](float value) WEFT_INLINED {
        return std::bit_cast<float>(detail::is_nan(value) ? 0x7fc0'0000U : std::bit_cast<std::uint32_t>(value));
      });

    CodeWords<width> codes;
    if constexpr (is_common)
      codes = encode.template codes_of<Element>(values);
    else
      codes = encode(values, scaling.zero_point);
    if constexpr (IsFlat) {
      CodePacker::store_whole<flat_bits<Element>, width>(codes, place.codes);
    } else {
      if (place.count < width) [[unlikely]]
        packer.template trim<width>(codes, place.count);
      store(codes);
    }
  }

  WEFT_INLINE void write_scale(Index offset, const Scaling& scaling) const {
    if (scale_bytes == 1)
      reinterpret_cast<std::uint8_t*>(scales)[offset] = scaling.stored;
    else if (scale_bytes == 2)
      reinterpret_cast<std::uint16_t*>(scales)[offset] = scaling.stored;
    else
      reinterpret_cast<std::uint32_t*>(scales)[offset] = scaling.stored;
    if (!is_common && zero_points != nullptr)
      zero_points[offset] = static_cast<std::uint8_t>(scaling.zero_point);
  }
};

template <class T>
void run_pass(detail::DynamicExecutor executor, const EncodePlan<T>& plan, const QuantFormat<void>& format, Pass pass) {
  const auto launch = [&](auto kernel) {
    detail::with_executor(executor, [&](const auto& on) {
      detail::launch_in_parts(on, plan.map.blocks(), kernel.shared_bytes(), kernel);
    });
  };
  visit_element(format.element, plan.packer, format.ties == Ties::to_even, [&]<class Element>(Element) {
    if constexpr (flat_bits<Element> > 0)
      if (plan.map.is_flat())
        return launch(EncodeKernel<T, Element, true>{plan, pass});
    launch(EncodeKernel<T, Element, false>{plan, pass});
  });
}

template <class T>
EncodePlan<T> plan_for(const DynamicQuantized& result, RowMemory values, RowMemory codes, const CodePacker& packer) {
  const detail::BlockGrid grid{result};
  const auto group =
      std::bit_ceil(static_cast<std::uint32_t>(std::min(ceil_div(grid.block_length, Index{width}), largest_group)));
  return {{grid, values, codes, packer.stored_bits, group},
          ScaleChooser{result},
          ElementEncoder{result.format},
          packer,
          group};
}

/// Runs the first of two passes.
detail::DynamicTensor measure_ranges(detail::DynamicExecutor executor, auto& plan, const QuantFormat<void>& format,
                                     Index count) {
  detail::DynamicTensor ranges{count * sizeof(BlockRange), detail::scratch_space(executor)};
  detail::set_bytes(executor, ranges.view().address, ranges.view().space, ranges.view().numel(), 0);
  plan.ranges = ranges.view().data<BlockRange>();
  run_pass(executor, plan, format, Pass::measuring);
  return ranges;
}

Rows value_rows(detail::DynamicExecutor executor, const DynamicView& values, std::size_t axis) {
  return {executor, detail::with_axis_last(values, axis), value_type_for(values.type.value()),
          Rows::Spacing::even_or_across};
}

} // namespace

float detail::find_global_scale(detail::DynamicExecutor executor, const DynamicView& values,
                                const DynamicQuantized& planned) {
  if (values.numel() == 0)
    return 1;
  const ExecutorScope scope{executor};
  DynamicQuantized whole = planned;
  whole.format.block = {BlockShape::whole, BlockShape::whole};
  whole.format.scale_layout = ScaleLayout::plain;
  const Rows rows = value_rows(executor, values, whole.axis);
  const DynamicTensor found{sizeof(BlockRange), result_space(executor)};
  visit_value_type(values.type.value(), [&]<class T>(T) {
    auto plan = plan_for<T>(whole, rows.read(), {}, {whole.format.element, Packing::low_first});
    copy_view(executor, measure_ranges(executor, plan, whole.format, 1).view(), found.view());
  });
  wait_for(executor);

  const float amax = BlockRange::value_of(found.view().data<BlockRange>()->above);
  const float reach = std::numeric_limits<Float8E4M3>::max() * ElementFacts{whole.format}.largest;
  return amax > 0 && !is_infinite(amax) ? std::min(reach / amax, std::numeric_limits<float>::max()) : 1;
}

void detail::quantize_view(detail::DynamicExecutor executor, const DynamicView& values,
                           const DynamicQuantized& result) {
  const ExecutorScope scope{executor};
  const BlockGrid grid{result};
  const Index scale_count = result.scales.numel();
  if (values.numel() == 0)
    return;
  const Rows source = value_rows(executor, values, result.axis);
  const CodeRows codes{executor, result, grid};
  const Rows scales = scale_rows(executor, result.scales, result.scale_axis());
  const std::optional<Rows> zero_points = zero_point_rows(executor, result);
  if (scale_count > element_count(grid.block_counts(result)))
    set_bytes(executor, scales.memory().address, result.scales.space, scale_count * result.scales.element_bytes, 0);

  visit_value_type(values.type.value(), [&]<class T>(T) {
    auto plan = plan_for<T>(result, source.read(), codes.memory(), codes.packer());
    plan.scale_bytes = result.scales.element_bytes;
    plan.scales = scales.memory().address;
    plan.zero_points = zero_points ? reinterpret_cast<std::uint8_t*>(zero_points->memory().address) : nullptr;
    if (grid.block_rows.divisor() == 1 && grid.block_length <= largest_group * Index{width})
      return run_pass(executor, plan, result.format, Pass::only);
    const DynamicTensor ranges = measure_ranges(executor, plan, result.format, scale_count);
    run_pass(executor, plan, result.format, Pass::encoding);
  });
  codes.write_back();
  scales.write_back();
  if (zero_points)
    zero_points->write_back();
}

} // namespace weft
