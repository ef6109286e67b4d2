// The kernel that turns codes and scales back into values.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :code_packer;
import :code_runs;
import :element_encoder;
import :rows;
import :scale_chooser;

namespace weft {
namespace {

using detail::block_threads;

/// A warp then writes whole sectors of a 16-bit type with each store.
constexpr std::size_t width = 8;

template <class T>
struct RestorePlan {
  RunMap<T, width> map;
  CodePacker packer;
  DataType element;
  DataType scale_type;
  Index scale_bytes;
  Index scales;
  const std::uint8_t* zero_points;
  float middle;
  float fraction; ///< What an integer's step stands for.
  float global_scale;
  float global_inverse = 1 / global_scale;
};

template <class T, class Element>
struct RestoreKernel {
  static constexpr std::size_t bits = flat_bits<Element>;
  static constexpr std::uint32_t thread_runs = 2; ///< Of a flat map.
  using Values = std::array<float, width>;
  RestorePlan<T> plan;
  Index first_block = 0;

  /// A run as it is stored.
  struct Fetched {
    RunPlace place;
    std::uint32_t scale;
    CodeWords<width> codes = {};
  };

  /// Runs that are not aligned meet here, so that neighbouring threads then store neighbouring elements.
  struct Stage {
    detail::PacketOf<T, width> values[block_threads];
    Index addresses[block_threads];
    std::uint32_t counts[block_threads];
  };

  [[nodiscard]] Index blocks() const {
    return bits > 0 ? ceil_div(plan.map.runs(), thread_runs * block_threads) : plan.map.blocks();
  }
  [[nodiscard]] WEFT_INLINE bool is_staged() const {
    return bits == 0 && !plan.map.is_flat() && plan.map.value_step() == sizeof(T);
  }

  WEFT_INLINE void operator()(const detail::Block& block) const {
    if constexpr (bits > 0)
      restore_flat(block);
    else
      restore_any(block);
  }

  WEFT_INLINE void restore_any(const detail::Block& block) const {
    Stage* const stage = block.shared<Stage>();
    detail::Block::each_thread([&](std::uint32_t thread) {
      const Index number = plan.map.run_in(first_block + block.index(), plan.map.slot_of(thread));
      const Fetched run = fetch(std::min(number, plan.map.runs() - 1));
      const std::uint32_t count = number < plan.map.runs() ? run.place.count : 0;
      const auto values = restored(run);
      if (!is_staged())
        return detail::store_packet<T, width>(values, run.place.values, plan.map.value_step(), count);
      stage->values[thread] = values;
      stage->addresses[thread] = run.place.values;
      stage->counts[thread] = count;
    });
    if (!is_staged())
      return;
    detail::Block::barrier();
    detail::Block::each_thread([&](std::uint32_t thread) {
      detail::each_lane<width>(width, [&](std::uint32_t turn) WEFT_INLINED {
        const std::uint32_t run = turn * (block_threads / width) + thread / width;
        if (const std::uint32_t lane = thread % width; lane < stage->counts[run])
          reinterpret_cast<T*>(stage->addresses[run])[lane] = stage->values[run][lane].value;
      });
    });
  }

  WEFT_INLINE void restore_flat(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      const Index first = (first_block + block.index()) * thread_runs * block_threads + thread;
      const Index last = plan.map.runs() - 1;
      Fetched runs[thread_runs];
      detail::each_lane<thread_runs>(thread_runs, [&](std::uint32_t at) WEFT_INLINED {
        runs[at] = fetch(std::min(first + at * block_threads, last));
      });
      detail::each_lane<thread_runs>(thread_runs, [&](std::uint32_t at) WEFT_INLINED {
        if (first + at * block_threads <= last)
          restored(runs[at]).store(reinterpret_cast<void*>(runs[at].place.values));
      });
    });
  }

  [[nodiscard]] WEFT_INLINE Fetched fetch(Index run) const {
    const RunPlace place = plan.map.template at<bits>(run);
    Fetched fetched{place, plan.scale_bytes == 1   ? reinterpret_cast<const std::uint8_t*>(plan.scales)[place.scale]
                           : plan.scale_bytes == 2 ? reinterpret_cast<const std::uint16_t*>(plan.scales)[place.scale]
                                                   : reinterpret_cast<const std::uint32_t*>(plan.scales)[place.scale]};
    if constexpr (bits > 0) {
      const auto whole = CodePacker::WholeRun<bits, width>::load(reinterpret_cast<const void*>(place.codes));
      fetched.codes = {whole[0], whole[bits / 8]};
    } else {
      fetched.codes = plan.packer.template spread<width>(plan.packer.template fetch<width>(place.codes, place.count));
    }
    return fetched;
  }

  WEFT_INLINE static void each(Values& values, const auto& value_of) {
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED { values[lane] = value_of(lane); });
  }

  /// The codes lie `Apart` bits apart.
  template <class Code, std::size_t Apart>
  [[nodiscard]] WEFT_INLINE Values decoded(const Fetched& run) const {
    Values values;
    each(values, [&](std::uint32_t lane) WEFT_INLINED {
      return convert<float>(
          std::bit_cast<Code>(static_cast<std::uint8_t>(run.codes[lane * Apart / 32] >> lane * Apart % 32)));
    });
    if constexpr (IntegerNumber<Code>) {
      const float zero = plan.zero_points != nullptr ? plan.zero_points[run.place.scale] : plan.middle;
      each(values, [&](std::uint32_t lane) WEFT_INLINED { return (values[lane] - zero) * plan.fraction; });
    }
    return values;
  }

  [[nodiscard]] WEFT_INLINE detail::PacketOf<T, width> restored(const Fetched& run) const {
    float scale = 0;
    visit_scale_type(plan.scale_type, [&]<class Scale>(Scale) WEFT_INLINED {
      scale = std::bit_cast<Scale>(static_cast<detail::UnsignedOfSize<sizeof(Scale)>>(run.scale));
    });
    Values values{};
    if constexpr (bits > 0)
      values = decoded<Element, bits>(run);
    else
      detail::visit_data_type(plan.element, [&]<class Code>(Code) WEFT_INLINED {
        if constexpr (sizeof(Code) == 1 && !std::same_as<Code, bool> && !std::same_as<Code, Float8E8M0>)
          values = decoded<Code, 8>(run);
      });
    each(values, [&](std::uint32_t lane) WEFT_INLINED { return values[lane] * scale; });
    if (plan.global_scale != 1)
      each(values, [&](std::uint32_t lane) WEFT_INLINED { return over_global_scale(values[lane]); });
    return stored(values);
  }

  /// One correction of the product with the inverse gives the quotient, at a third of a division's cost.
  [[nodiscard]] WEFT_INLINE float over_global_scale(float value) const {
    const float estimate = value * plan.global_inverse;
    const float excess = detail::fused(estimate, plan.global_scale, -value);
    return __builtin_isfinite(excess) ? detail::fused(-excess, plan.global_inverse, estimate) : estimate;
  }

  WEFT_INLINE static detail::PacketOf<T, width> stored(const Values& values) {
    std::array<std::uint32_t, width * sizeof(T) / 4> words;
    for (std::size_t at = 0; at < words.size(); ++at)
      if constexpr (std::same_as<T, float>) // processors disagree on the bits of the NaN that they make
        words[at] = detail::is_nan(values[at]) ? 0x7fc0'0000U : std::bit_cast<std::uint32_t>(values[at]);
      else
        words[at] = detail::narrowed_pair<T>(values[2 * at], values[2 * at + 1]);
    return __builtin_bit_cast(detail::PacketOf<T, width>, words);
  }
};

} // namespace

void detail::restore_view(detail::DynamicExecutor executor, const DynamicQuantized& source, const DynamicView& values) {
  check(source.shape == values.shape, "copy_tensor: the source has the shape {} and the destination {}", source.shape,
        values.shape);
  if (values.numel() == 0)
    return;
  check_writable("copy_tensor", values.shape, values.strides.data());
  const ExecutorScope scope{executor};
  const BlockGrid grid{source};
  const Rows destination{executor, with_axis_last(values, source.axis), value_type_for(values.type.value()),
                         Rows::Spacing::even_or_across};
  const CodeRows codes{executor, source, grid};
  const Rows scales = scale_rows(executor, source.scales, source.scale_axis());
  const std::optional<Rows> zero_points = zero_point_rows(executor, source);

  const ElementFacts facts{source.format};
  visit_value_type(values.type.value(), [&]<class T>(T) {
    const RestorePlan<T> plan{{grid, destination.memory(), codes.read(), codes.packer().stored_bits},
                              codes.packer(),
                              source.format.element,
                              source.scales.type.value(),
                              source.scales.element_bytes,
                              scales.read().address,
                              zero_points ? reinterpret_cast<const std::uint8_t*>(zero_points->read().address)
                                          : nullptr,
                              facts.middle,
                              1 / facts.unit,
                              source.global_scale};
    visit_element(plan.element, plan.packer, plan.map.is_flat(), [&]<class Element>(Element) {
      RestoreKernel<T, Element> kernel{plan};
      const std::size_t shared_bytes = kernel.is_staged() ? sizeof(typename decltype(kernel)::Stage) : 0;
      with_executor(executor, [&](const auto& on) { launch_in_parts(on, kernel.blocks(), shared_bytes, kernel); });
    });
  });
  destination.write_back();
}

} // namespace weft
