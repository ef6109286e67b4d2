// fill_random for weft's own element types: a kernel for each sampler, and a few more for the common floats.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using detail::DynamicView;

/// The pairs that have a kernel of their own.
template <class T, class D>
concept CommonFill = ((std::same_as<D, Uniform> || std::same_as<D, Normal>) &&
                      (std::same_as<T, float> || std::same_as<T, Half> || std::same_as<T, BFloat16>)) ||
                     (std::same_as<D, Uniform> && std::same_as<T, Float8E4M3>);

/// What a sampler's values are written as. Where only the bits matter, that is an unsigned integer.
template <class T, class Sampler>
using WrittenType = std::conditional_t<std::same_as<typename Sampler::Value, ElementBits> ||
                                           (std::same_as<Sampler, IntegerSampler> && std::integral<T>),
                                       detail::UnsignedOfSize<sizeof(T)>, T>;

/// Whether the general kernel of a sampler ever writes a `T`.
template <class T, class Sampler>
concept WrittenBy = RealNumber<T> && std::same_as<T, WrittenType<T, Sampler>> &&
                    (!std::floating_point<typename Sampler::Value> || std::same_as<Sampler, SamplerFor<T, Uniform>> ||
                     std::same_as<Sampler, SamplerFor<T, Normal>>);

/// Stores samples as any type.
template <class Sampler>
struct AnySampleWriter {
  // Enough to pay for the choice of the type. Real values cost so much to draw that one block does.
  static constexpr std::size_t width = std::floating_point<typename Sampler::Value>
                                           ? Sampler::per_block
                                           : std::max<std::size_t>(2 * Sampler::per_block, 4);
  static constexpr std::size_t parts = 1;
  DataType type;

  WEFT_INLINE void operator()(const Sampler::Value* samples, const detail::PacketPlace<2>& place, Index stride) const {
    detail::visit_data_type(type, [&]<class T>(T) WEFT_INLINED {
      if constexpr (WrittenBy<T, Sampler>)
        SampleWriter<T, width>{}(samples, place, stride);
    });
  }
};

/// For memory in another order than the positions, which must be consecutive along a packet. Neighbouring threads take
/// the same columns of neighbouring rows, so that they store together wherever in a block of the sampler each starts.
template <class T, class Sampler>
struct AcrossRowsFiller {
  static constexpr std::uint32_t per_block = Sampler::per_block;
  static constexpr std::uint32_t packets_per_thread = 2;
  Sampler sampler;
  Seed seed;

  WEFT_INLINE void operator()(detail::PacketPlace<2> place, const Index* strides) const {
    const auto first = static_cast<std::uint64_t>(place.addresses[0]);
    const auto skipped = static_cast<std::uint32_t>(first - 1) % per_block;
    std::uint64_t block = (first + per_block - 1) / per_block;
    typename Sampler::Value drawn[per_block]{};
    if (first % per_block != 0)
      sampler(seed, block - 1, drawn);
#pragma nounroll
    for (std::uint32_t left = place.count; left > 0; left -= place.count) {
      // The end of the last block and all of the next, moved down without an index that is known only at run time.
      typename Sampler::Value values[2 * per_block - 1];
      detail::each_lane<per_block>(per_block - 1, [&](std::uint32_t at) { values[at] = drawn[at + 1]; });
      sampler(seed, block++, drawn);
      detail::each_lane<per_block>(per_block, [&](std::uint32_t at) { values[per_block - 1 + at] = drawn[at]; });
#pragma unroll
      for (std::uint32_t shift = per_block / 2; shift > 0; shift /= 2)
        detail::each_lane<2 * per_block>(per_block + shift - 1, [&](std::uint32_t at) {
          values[at] = (skipped & shift) != 0 ? values[at + shift] : values[at];
        });
      place.count = std::min(left, +per_block);
      SampleWriter<T, per_block>{}(values, place, strides[1]);
      place.addresses[1] += per_block * strides[1];
    }
  }
};

struct RandomFill {
  detail::DynamicExecutor executor;
  std::optional<detail::Loop> loop;
  Seed seed;

  template <class Sampler, class Writer>
  void run(const Sampler& sampler, const Writer& writer) const {
    if (loop)
      detail::with_executor(
          executor, [&](const auto& on) { RandomFiller<Sampler, Writer>{sampler, writer, seed}.launch(on, *loop); });
  }

  template <class T, class Sampler>
  void run_common(const Sampler& sampler) const {
    const auto map_of = [&](Index width) {
      return detail::map_packets<2>(*loop, {.width = width, .tile_rows = filled_tile_rows});
    };
    const detail::PacketMap<2> map = loop ? map_of(1) : detail::PacketMap<2>{};
    if (map.y.length == 1 || map.x.strides[0] != 1)
      return run(sampler, WriterFor<T, Sampler>{});
    // A long packet spreads the cost of its place and of its first block. With few rows, it would scatter the stores.
    detail::with_executor(executor, [&](const auto& on) {
      detail::for_each_packet(on, map_of(map.y.length >= 16 ? 64 : 16), AcrossRowsFiller<T, Sampler>{sampler, seed});
    });
  }
};

/// Gives the two parts of each complex element an axis of their own, and a position each.
void split_into_parts(DynamicView& view, DynamicView& positions) {
  view.type = detail::real_type_of(view.type.value());
  view.element_bytes /= 2;
  positions.address *= 2;
  for (DynamicView* const each : {&view, &positions}) {
    for (Index& stride : each->strides)
      stride = static_cast<Index>(static_cast<std::uint64_t>(stride) * 2); // that of an axis of length 1 may be any
    each->shape.push_back(2);
    each->strides.push_back(1);
  }
}

} // namespace

DynamicView random_positions(const DynamicView& view, const detail::DynamicShard& shard) {
  DynamicView positions = detail::positions_in_whole("fill_random", view.shape, shard);
  check(detail::element_count(shard.whole) <= Index{1} << 55, "fill_random: the shape {} has more than 2^55 elements",
        shard.whole);
  if (view.numel() > 0)
    detail::check_writable("fill_random", view.shape, view.strides.data());
  return positions;
}

std::optional<detail::Loop> random_loop(const DynamicView& view, const DynamicView& positions) {
  if (view.numel() == 0)
    return std::nullopt;
  return detail::make_loop(view.shape, std::array{detail::operand_of(positions), detail::operand_of(view)});
}

template <Distribution D>
void detail::fill_view_randomly(detail::DynamicExecutor executor, const DynamicView& view, const D& distribution,
                                Seed seed, const DynamicShard& shard) {
  DynamicView reals = view;
  DynamicView positions = random_positions(view, shard);
  if (is_complex(view.type.value()))
    split_into_parts(reals, positions);
  const DataType type = reals.type.value();
  const RandomFill fill{executor, random_loop(reals, positions), seed};
  visit_data_type(type, [&]<class T>(T) {
    using Sampler = SamplerFor<T, D>;
    if constexpr (CommonFill<T, D>)
      fill.run_common<T>(Sampler{distribution, type});
    else if constexpr (RealNumber<T>)
      fill.run(Sampler{distribution, type}, AnySampleWriter<Sampler>{data_type_of<WrittenType<T, Sampler>>});
  });
}

template void detail::fill_view_randomly(detail::DynamicExecutor, const DynamicView&, const Uniform&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(detail::DynamicExecutor, const DynamicView&, const Normal&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(detail::DynamicExecutor, const DynamicView&, const UniformInteger&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(detail::DynamicExecutor, const DynamicView&, const Bernoulli&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(detail::DynamicExecutor, const DynamicView&, const EdgeValues&, Seed,
                                         const DynamicShard&);

} // namespace weft
