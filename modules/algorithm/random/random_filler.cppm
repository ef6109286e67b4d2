// The kernel of fill_random: a sampler draws the values of a packet, and a writer stores them.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:random_filler;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :distributions;
import :samplers;

namespace weft {

/// Stores samples as elements of type `T`. The parts of a complex number take two positions.
template <Number T, std::size_t Width>
struct SampleWriter {
  static constexpr std::size_t width = Width;
  static constexpr std::size_t parts = ComplexNumber<T> ? 2 : 1;

  WEFT_INLINE void operator()(const auto* samples, const detail::PacketPlace<2>& place, Index stride) const {
    using Part = detail::RealOf<T>;
    detail::PacketOf<T, width> packet;
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
      if constexpr (ComplexNumber<T>)
        packet[lane].value = ElementTraits<T>::from_value(
            {element_for<Part>(samples[2 * lane]), element_for<Part>(samples[2 * lane + 1])});
      else
        packet[lane].value = ElementTraits<T>::from_value(element_for<Part>(samples[lane]));
    });
    detail::store_packet<T, width>(packet, place.addresses[1], stride, place.count);
  }
};

/// Its packets hold whole blocks of the sampler.
template <Number T, class Sampler>
using WriterFor = SampleWriter<T, std::max<std::size_t>(std::min<std::size_t>(detail::packet_width<T>, 8),
                                                        Sampler::per_block / (ComplexNumber<T> ? 2 : 1))>;

inline constexpr Index filled_tile_rows = 4096;

/// Fills operand 1 from the positions in operand 0. Packets follow the positions, so that no block is drawn twice.
/// If the memory is in another order, neighbouring threads take neighbouring rows.
template <class Sampler, class Writer>
struct RandomFiller {
  using Value = Sampler::Value;
  static constexpr std::size_t parts = Writer::parts;
  static constexpr std::size_t count = Writer::width * parts;
  static constexpr std::uint32_t packets_per_thread = 32; // they share Philox's key schedule

  Sampler sampler;
  Writer write;
  Seed seed;

  void launch(const auto& executor, const detail::Loop& loop) const {
    constexpr detail::PacketShape shape{
        .width = Writer::width, .tile_rows = filled_tile_rows, .alignment = Sampler::per_block / parts};
    detail::for_each_packet(executor, detail::map_packets<2>(loop, shape), *this);
  }

  WEFT_INLINE void operator()(const detail::PacketPlace<2>& place, const Index* strides) const {
    Value values[count];
    const auto first = static_cast<std::uint64_t>(place.addresses[0]) * parts;
    if (strides[0] == 1 && first % Sampler::per_block == 0) [[likely]] {
#pragma unroll
      for (std::size_t at = 0; at < count; at += Sampler::per_block)
        sampler(seed, (first + at) / Sampler::per_block, values + at);
    } else {
      sample_singly(first, static_cast<std::uint64_t>(strides[0]) * parts, place.count * parts, values);
    }
    write(values, place, strides[1]);
  }

  /// Values are picked by comparison, since an array indexed at run time would leave the registers.
  WEFT_INLINE void sample_singly(std::uint64_t first, std::uint64_t stride, std::uint32_t wanted,
                                 Value (&values)[count]) const {
    Value block_values[Sampler::per_block]{};
    detail::each_lane<count>(count, [&](std::uint32_t place) { values[place] = {}; });
    std::uint64_t drawn_block = ~std::uint64_t{0};
#pragma nounroll
    for (std::uint32_t at = 0; at < wanted; ++at) {
      const std::uint64_t position = first + at / parts * stride + at % parts;
      if (const std::uint64_t block = position / Sampler::per_block; block != drawn_block) {
        drawn_block = block;
        sampler(seed, block, block_values);
      }
      Value value = block_values[0];
      detail::each_lane<Sampler::per_block>(Sampler::per_block, [&](std::uint32_t place) {
        value = place == position % Sampler::per_block ? block_values[place] : value;
      });
      detail::each_lane<count>(count,
                               [&](std::uint32_t place) { values[place] = place == at ? value : values[place]; });
    }
  }
};

} // namespace weft
