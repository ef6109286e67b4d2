module;
#include <weft/attributes.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;
import :conversion;

namespace weft {
namespace {

/// A run of elements. The stride is in elements, which lets the compiler add a vector loop for a stride of 1.
struct Run {
  Index address;
  Index stride;
};

using ConvertRun = void (*)(Run from, Run to, Index count);

template <class From, class To>
void convert_run(Run from, Run to, Index count) {
  const auto* const source = reinterpret_cast<const From*>(from.address);
  auto* const destination = reinterpret_cast<To*>(to.address);
  const auto convert_all = [=]() WEFT_INLINED {
#pragma clang loop unroll(disable)
    for (Index at = 0; at < count; ++at)
      destination[at * to.stride] = convert<To>(source[at * from.stride]);
  };
  if constexpr (FloatNumber<From> && FloatNumber<To> && sizeof(From) > 1 && sizeof(To) > 1)
    detail::with_widest_vectors(convert_all);
  else
    convert_all();
}

/// Converts rows in one step, or in two through a buffer of the carrier type.
struct RowConverter {
  ConvertRun read = nullptr; ///< Null if there is one step.
  ConvertRun write = nullptr;
  Index from_bytes = 0;
  Index to_bytes = 0;

  void operator()(const detail::PacketPlace<detail::max_operands>& place, const Index* strides) const {
    const auto run = [&](std::size_t operand, Index element_bytes, Index first) {
      return Run{place.addresses[operand] + first * strides[operand], strides[operand] / element_bytes};
    };
    if (read == nullptr)
      return write(run(1, from_bytes, 0), run(0, to_bytes, 0), place.count);

    constexpr Index buffered = 512; // few enough to stay in the first cache
    alignas(64) std::byte buffer[buffered * sizeof(std::complex<double>)];
    const Run carried{reinterpret_cast<Index>(buffer), 1};
    for (Index first = 0; first < place.count; first += buffered) {
      const Index count = std::min(buffered, place.count - first);
      read(run(1, from_bytes, first), carried, count);
      write(carried, run(0, to_bytes, first), count);
    }
  }
};

/// Returns the step from a carrier to the type that `to` names.
template <class Value>
ConvertRun step_from(DataType to) {
  ConvertRun step = nullptr;
  detail::visit_data_type(to, [&]<class To>(To) {
    if constexpr (detail::ConvertsTo<Value, To>)
      step = convert_run<Value, To>;
  });
  return step;
}

} // namespace

void convert_on_cpu(Conversion conversion, const detail::Loop& loop) {
  RowConverter converter{.from_bytes = loop.element_bytes[1], .to_bytes = loop.element_bytes[0]};
  const bool is_common = visit_common_conversion(
      conversion, [&]<class From, class To>(From, To) { converter.write = convert_run<From, To>; });
  if (!is_common)
    detail::visit_data_type(conversion.from, [&]<class From>(From) {
      if constexpr (!std::same_as<From, Carrier<From>>)
        converter.read = convert_run<From, Carrier<From>>;
      converter.write = step_from<Carrier<From>>(conversion.to);
    });
  const auto convert_row = [](const void* context, const detail::PacketPlace<detail::max_operands>& place,
                              const Index* strides) { (*static_cast<const RowConverter*>(context))(place, strides); };
  detail::for_each_row(loop, convert_row, &converter);
}

} // namespace weft
