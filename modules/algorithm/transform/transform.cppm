module;
#include <weft/attributes.hpp>
export module weft.algorithm:transform;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :elementwise;

namespace weft {

/// Sets operand 0, an `Out`, to the function of the other operands.
template <class Function, class Out, class... In>
struct Transformer {
  static constexpr std::size_t operands = 1 + sizeof...(In);
  static constexpr std::size_t width = detail::packet_width<Out, In...>;
  static constexpr std::uint32_t packets_per_thread = 1;
  static constexpr auto inputs = std::index_sequence_for<In...>{};

  Function function;

  /// One GPU thread's packet.
  WEFT_INLINE void operator()(const detail::PacketPlace<operands>& place, const Index* strides) const {
    [&]<std::size_t... Input>(std::index_sequence<Input...>) WEFT_INLINED {
      store(place, strides[0],
            detail::load_packet<In, width>(place.addresses[Input + 1], strides[Input + 1], place.count)...);
    }(inputs);
  }

  WEFT_INLINE void store(const detail::PacketPlace<operands>& place, Index stride,
                         const detail::PacketOf<In, width>&... packets) const {
    detail::PacketOf<Out, width> results;
    detail::each_lane<width>(
        place.count, [&](std::uint32_t lane) { results[lane].value = convert<Out>(function(packets[lane].value...)); });
    detail::store_packet<Out, width>(results, place.addresses[0], stride, place.count);
  }

  /// One CPU row.
  template <std::size_t... Input>
  void row(const detail::PacketPlace<detail::max_operands>& place, const Index* strides,
           std::index_sequence<Input...>) const {
    const auto run = [this, place](Index out_stride, auto... in_strides) WEFT_INLINED {
      for (Index at = 0; at < place.count; ++at)
        *reinterpret_cast<Out*>(reinterpret_cast<std::byte*>(place.addresses[0]) + at * out_stride) =
            convert<Out>(function(*reinterpret_cast<const In*>(
                reinterpret_cast<const std::byte*>(place.addresses[Input + 1]) + at * in_strides)...));
    };
    if (strides[0] == sizeof(Out) && ((strides[Input + 1] == sizeof(In)) && ...))
      run(sizeof(Out), Index{sizeof(In)}...);
    else
      run(strides[0], strides[Input + 1]...);
  }

  /// The `LoopBody` for a platform. Only the one that is asked for is compiled.
  template <Platform On>
  [[nodiscard]] detail::LoopBody body() const {
    return {[](const void* context, [[maybe_unused]] detail::DynamicExecutor executor, const detail::Loop& loop) {
              if constexpr (std::same_as<On, Gpu>) {
                const auto map = detail::map_packets<operands>(loop, detail::gpu_packet_shape(width));
                detail::for_each_packet(executor.stream(), map, *static_cast<const Transformer*>(context));
              } else {
                detail::for_each_row(
                    loop,
                    [](const void* self, const detail::PacketPlace<detail::max_operands>& place, const Index* strides) {
                      static_cast<const Transformer*>(self)->row(place, strides, inputs);
                    },
                    context);
              }
            },
            this};
  }
};

template <Executor E, class Function, class Output, class... Inputs>
void run_transform(const E& executor, const Function& function, Output& output, const Inputs&... inputs) {
  static_assert(WritableTensor<Output> && (TensorLike<const Inputs> && ...),
                "transform_tensor takes input tensors, then a writable output, then a function");
  static_assert(sizeof...(Inputs) < detail::max_operands, "transform_tensor takes at most 7 inputs");
  static_assert(((detail::tensor_rank<const Inputs> <= detail::tensor_rank<Output>) && ...),
                "transform_tensor cannot broadcast an input to an output of lower rank");
  static_assert(std::invocable<const Function&, const detail::ElementOf<const Inputs>&...>,
                "the function of transform_tensor must take one element of each input");
  detail::check_kernel_function(executor, function);
  const auto out = output.view();
  using Held = std::conditional_t<std::same_as<E, Cpu>, const Function&, Function>;
  const Transformer<Held, detail::ElementOf<Output>, detail::ElementOf<const Inputs>...> transformer{function};

  [&](const auto&... broadcast) {
    detail::prepare(executor, output, inputs...);
    const detail::Operand operands[] = {detail::operand_of(out), detail::operand_of(broadcast)...};
    detail::run_elementwise("transform_tensor", executor, {out.shape().data(), out.rank}, operands,
                            transformer.template body<detail::PlatformOf<E>>());
  }(broadcast_to(inputs.view(), out.shape())...);
}

} // namespace weft

export namespace weft {

/// `transform_tensor(inputs..., output, function)` sets each output element to `function(input elements...)`.
/// Inputs broadcast to the output as in NumPy. Overlap gives the result of reading everything first.
template <class... Arguments>
  requires(sizeof...(Arguments) >= 3)
void transform_tensor(const Executor auto& executor, Arguments&&... arguments) {
  constexpr std::size_t inputs = sizeof...(Arguments) - 2;
  const auto all = std::tie(arguments...);
  [&]<std::size_t... Input>(std::index_sequence<Input...>) {
    run_transform(executor, std::get<inputs + 1>(all), std::get<inputs>(all), std::get<Input>(all)...);
  }(std::make_index_sequence<inputs>{});
}

template <TensorLike First, class... Rest>
  requires(sizeof...(Rest) >= 2)
void transform_tensor(First&& first, Rest&&... rest) {
  const auto others = std::tie(rest...);
  [&]<std::size_t... Other>(std::index_sequence<Other...>) {
    constexpr bool in_order = (TensorLike<decltype(std::get<Other>(others))> && ...);
    static_assert(in_order, "transform_tensor takes input tensors, then a writable output, then a function");
    if constexpr (in_order)
      transform_tensor(detail::executor_for(first, std::get<Other>(others)...), first, rest...);
  }(std::make_index_sequence<sizeof...(Rest) - 1>{});
}

} // namespace weft
