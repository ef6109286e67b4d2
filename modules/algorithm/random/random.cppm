module;
#include <weft/attributes.hpp>
export module weft.algorithm:random;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :samplers;

export namespace weft {

namespace detail {

/// Returns the layout that maps an index of the shard to its flat position in the whole.
template <std::size_t Rank>
[[nodiscard]] Layout<Rank> positions_in_whole(const char* operation, const Extent<Rank>& shape,
                                              const Shard<Rank>& shard) {
  for (std::size_t axis = 0; axis < Rank; ++axis)
    check(shard.origin[axis] >= 0 && shard.origin[axis] <= shard.whole[axis] - shape[axis],
          "{}: a shard of shape {} at {} does not lie within {}", operation, shape, shard.origin, shard.whole);
  const Layout<Rank> whole{shard.whole};
  return {shape, whole.strides(), whole(shard.origin)};
}

} // namespace detail
} // namespace weft

namespace weft {

/// Fills operand 0 from the positions in operand 1. The parts of a complex number take two positions.
template <class T, class Sampler>
struct RandomFiller {
  using Part = detail::RealOf<T>;
  static constexpr std::size_t parts = ComplexNumber<T> ? 2 : 1;
  static constexpr std::size_t width =
      std::max<std::size_t>(std::min<std::size_t>(detail::packet_width<T>, 8), Sampler::per_block / parts);

  static constexpr std::uint32_t packets_per_thread = 32; // they share Philox's key schedule

  Sampler sampler;
  Seed seed;

  WEFT_INLINE void operator()(const detail::PacketPlace<2>& place, const Index* strides) const {
    Part values[width * parts];
    const auto first = static_cast<std::uint64_t>(place.addresses[1]) * parts;
    if (strides[1] == 1 && first % Sampler::per_block == 0) [[likely]] {
#pragma unroll
      for (std::size_t at = 0; at < width * parts; at += Sampler::per_block)
        sampler(seed, (first + at) / Sampler::per_block, values + at);
    } else {
      sample_singly(first, static_cast<std::uint64_t>(strides[1]) * parts, values);
    }

    detail::PacketOf<T, width> packet;
    detail::each_lane<width>(width, [&](std::uint32_t lane) {
      if constexpr (ComplexNumber<T>)
        packet[lane].value = ElementTraits<T>::from_value({values[2 * lane], values[2 * lane + 1]});
      else
        packet[lane].value = ElementTraits<T>::from_value(values[lane]);
    });
    detail::store_packet<T, width>(packet, place.addresses[0], strides[0], place.count);
  }

  /// Values are picked by comparison, since an array indexed at run time would leave the registers.
  WEFT_INLINE void sample_singly(std::uint64_t first, std::uint64_t stride, Part (&values)[width * parts]) const {
    Part block_values[Sampler::per_block]{};
    std::uint64_t block = ~std::uint64_t{0};
#pragma nounroll
    for (std::uint32_t at = 0; at < width * parts; ++at) {
      const std::uint64_t position = first + at / parts * stride + at % parts;
      if (std::exchange(block, position / Sampler::per_block) != position / Sampler::per_block)
        sampler(seed, block, block_values);
      Part value = block_values[0];
      detail::each_lane<Sampler::per_block>(Sampler::per_block, [&](std::uint32_t place) {
        value = place == position % Sampler::per_block ? block_values[place] : value;
      });
      detail::each_lane<width * parts>(width * parts, [&](std::uint32_t place) {
        values[place] = place == at ? value : at == 0 ? Part{} : values[place];
      });
    }
  }
};

} // namespace weft

export namespace weft {

/// Fills a tensor with random values. An element depends on the seed, the distribution, the type and
/// its flat position in the whole, and never on the layout, the platform or the release of weft.
template <WritableTensor X>
  requires Number<detail::ElementOf<X>>
void fill_random(const Executor auto& executor, X&& tensor, const Distribution auto& distribution, Seed seed,
                 const Shard<detail::tensor_rank<X>>& shard) {
  using T = detail::ElementOf<X>;
  const auto view = tensor.view();
  const auto sampler = sampler_for<detail::RealOf<T>>(distribution);
  const auto positions = detail::positions_in_whole("fill_random", view.shape(), shard);
  check(numel(shard.whole) <= Index{1} << 55, "fill_random: the shape {} has more than 2^55 elements", shard.whole);
  if (view.numel() == 0)
    return;
  const std::span<const Index> shape{view.shape().data(), view.rank};
  detail::check_writable("fill_random", shape, view.strides().data());
  detail::prepare(executor, tensor);

  const detail::Operand operands[] = {detail::operand_of(view), {positions.offset(), 1, positions.strides().data()}};
  const RandomFiller<T, std::remove_const_t<decltype(sampler)>> filler{sampler, seed};
  detail::for_each_packet(executor, detail::map_packets<2>(detail::make_loop(shape, operands), {filler.width}), filler);
}

template <WritableTensor X>
void fill_random(const Executor auto& executor, X&& tensor, const Distribution auto& distribution, Seed seed) {
  fill_random(executor, tensor, distribution, seed, {tensor.view().shape()});
}

template <WritableTensor X>
void fill_random(X&& tensor, const Distribution auto& distribution, Seed seed,
                 const Shard<detail::tensor_rank<X>>& shard) {
  fill_random(detail::executor_for(tensor), tensor, distribution, seed, shard);
}

template <WritableTensor X>
void fill_random(X&& tensor, const Distribution auto& distribution, Seed seed) {
  fill_random(detail::executor_for(tensor), tensor, distribution, seed);
}

} // namespace weft
