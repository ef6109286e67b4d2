// fill_random for weft's own element types: a kernel for each sampler, and a few more for the common floats.
module;
#include <weft/attributes.hpp>
#include <weft/hip.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using detail::DynamicView;

/// The pairs that have a kernel of their own.
template <class T, class D>
concept CommonFill = (std::same_as<D, Uniform> || std::same_as<D, Normal>) &&
                     (std::same_as<T, float> || std::same_as<T, Half> || std::same_as<T, BFloat16>);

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

/// For memory in another order than the positions. A longer packet spreads the cost of finding its place in a tile.
template <class Filler>
struct LongPacketFiller {
  static constexpr std::uint32_t piece = Filler::shape.width;
  static constexpr std::uint32_t packets_per_thread = 8;
  static constexpr detail::PacketShape shape{4 * piece, 1, Filler::shape.tile_rows, Filler::shape.alignment};
  Filler fill;

  WEFT_INLINE void operator()(detail::PacketPlace<2> place, const Index* strides) const {
#pragma nounroll
    for (std::uint32_t left = place.count; left > 0; left -= place.count) {
      place.count = std::min(left, piece - static_cast<std::uint32_t>(place.addresses[0]) % piece);
      fill(place, strides);
      for (const std::size_t operand : {0, 1})
        place.addresses[operand] += place.count * strides[operand];
    }
  }
};

struct RandomFill {
  const StreamRef* stream;
  std::optional<detail::Loop> loop;
  Seed seed;

  template <class Sampler, class Writer>
  void run(const Sampler& sampler, const Writer& writer) const {
    const RandomFiller<Sampler, Writer> filler{sampler, writer, seed};
    if (!loop)
      return;
    detail::with_executor(stream, [&](const auto& executor) {
      if constexpr (std::same_as<Writer, SampleWriter<float, 4>>) {
        const LongPacketFiller<RandomFiller<Sampler, Writer>> tiled{filler};
        if (const auto map = detail::map_packets<2>(*loop, tiled.shape); map.y.length > 1)
          return detail::for_each_packet(executor, map, tiled);
      }
      filler.launch(executor, *loop);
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
void detail::fill_view_randomly(const StreamRef* stream, const DynamicView& view, const D& distribution, Seed seed,
                                const DynamicShard& shard) {
  DynamicView reals = view;
  DynamicView positions = random_positions(view, shard);
  if (is_complex(view.type.value()))
    split_into_parts(reals, positions);
  const DataType type = reals.type.value();
  const RandomFill fill{stream, random_loop(reals, positions), seed};
  visit_data_type(type, [&]<class T>(T) {
    using Sampler = SamplerFor<T, D>;
    if constexpr (CommonFill<T, D>)
      fill.run(Sampler{distribution, type}, WriterFor<T, Sampler>{});
    else if constexpr (RealNumber<T>)
      fill.run(Sampler{distribution, type}, AnySampleWriter<Sampler>{data_type_of<WrittenType<T, Sampler>>});
  });
}

template void detail::fill_view_randomly(const StreamRef*, const DynamicView&, const Uniform&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(const StreamRef*, const DynamicView&, const Normal&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(const StreamRef*, const DynamicView&, const UniformInteger&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(const StreamRef*, const DynamicView&, const Bernoulli&, Seed,
                                         const DynamicShard&);
template void detail::fill_view_randomly(const StreamRef*, const DynamicView&, const EdgeValues&, Seed,
                                         const DynamicShard&);

} // namespace weft
