module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;
import :conversion;

namespace weft {
namespace {

template <class Value>
struct CarriedBy {
  template <class T>
  using Accepts = std::bool_constant<std::same_as<Carrier<T>, Value>>;
};

/// Converts a packet between any two types.
struct AnyConverter {
  static constexpr std::size_t width = 4;
  static constexpr std::uint32_t packets_per_thread = 1;
  Conversion conversion;
  DataType carrier;

  WEFT_INLINE void operator()(const detail::PacketPlace<2>& place, const Index* strides) const {
    detail::visit_data_type(carrier, [&]<class Value>(Value) WEFT_INLINED {
      if constexpr (std::same_as<Carrier<Value>, Value>) {
        const auto values = detail::load_any<Value, width, CarriedBy<Value>::template Accepts>(
            conversion.from, place.addresses[1], strides[1], place.count);
        detail::store_any<Value, width>(values, conversion.to, place.addresses[0], strides[0], place.count);
      }
    });
  }
};

} // namespace

void convert_on_gpu(const StreamRef& stream, Conversion conversion, const detail::Loop& loop) {
  const bool is_common = visit_common_conversion(conversion, [&]<class From, class To>(From, To) {
    const Transformer<std::identity, To, From> converter{};
    const detail::LoopBody body = converter.template body<Gpu>();
    body.run(body.context, stream, loop);
  });
  if (is_common)
    return;
  AnyConverter converter{conversion, conversion.from};
  detail::visit_data_type(conversion.from, [&]<class T>(T) { converter.carrier = data_type_of<Carrier<T>>; });
  detail::for_each_packet(stream, detail::map_packets<2>(loop, detail::gpu_packet_shape(AnyConverter::width)),
                          converter);
}

} // namespace weft
