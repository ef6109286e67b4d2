// The operands of the references, and the call from a typed reference into the code that is compiled once.
export module weft.testing:operands;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.quantize;
import :finite_math;
import :precision;
import :reference;

export namespace weft {

/// An operand given as a shape and a function of the index, which is copied into the reference's kernel.
template <std::size_t Rank, detail::IndexFunction<Rank> Function>
struct Computed {
  Extent<Rank> shape;
  Function function;
};

namespace detail {
template <class T>
inline constexpr bool is_computed = false;
template <std::size_t Rank, class Function>
inline constexpr bool is_computed<Computed<Rank, Function>> = true;

/// A view whose values are all those of a narrower type, which a program learns at run time.
template <class View>
struct Widened : View {
  DataType original;
};

/// An operand of any kind, rank and type, which the reference's executor can read.
struct DynamicOperand {
  /// Marks a cell that `evaluate` sets to 0.
  static constexpr Index unread = std::numeric_limits<Index>::min();

  std::vector<Index> shape;
  OperandType type;
  std::optional<DynamicView> values = {};
  std::optional<DynamicView> bounds = {}; ///< Of a `Reference`.
  /// Stands in for `values`. Each cell holds the bits of a flat position, and gets the value there.
  std::function<void(double* cells, Index count)> evaluate = {};
  std::shared_ptr<const void> owner = {};
};

using OptionalOperand = std::optional<DynamicOperand>;

template <class Scale>
constexpr OperandType operand_type(const QuantFormat<Scale>& format) {
  return {format.element, format.rule > ScaleRule::even};
}
} // namespace detail

} // namespace weft

namespace weft {

/// A tensor of real numbers, a quantized one, a `Computed`, or the `Reference` of an earlier step.
template <class T>
concept ReferenceOperand = detail::RealTensor<T> || detail::Quantized<T> || detail::is_computed<T> || is_reference<T>;

/// Takes the place of an operand that is left out.
struct NoOperand {};

/// An operand that only a kernel in the user's source can read.
template <class X>
concept ReadByUser =
    detail::is_computed<X> || (detail::RealTensor<X> && !detail::CoreNumber<detail::ElementOf<const X>>);

template <std::size_t Rank, class Function>
detail::DynamicOperand evaluated(const Executor auto& executor, const Extent<Rank>& shape, const Function& function) {
  using Value = std::remove_cvref_t<std::invoke_result_t<const Function&, const Extent<Rank>&>>;
  static_cast<void>(numel(shape));
  detail::check_kernel_function(executor, function);
  const auto evaluate = [executor, shape, &function](double* cells, Index count) {
    tensor_foreach(executor, Extent{count}, [cells, function, index_at = NdIter{shape}](const Extent<1>& at) {
      const auto position = std::bit_cast<Index>(cells[at[0]]);
      cells[at[0]] = position == detail::DynamicOperand::unread ? 0 : convert<double>(function(index_at(position)));
    });
  };
  return {.shape = {shape.begin(), shape.end()}, .type = {data_type_of<detail::ValueOf<Value>>}, .evaluate = evaluate};
}

/// The result refers to the operand.
template <Executor E, class X>
auto dynamic_operand([[maybe_unused]] const E& executor, [[maybe_unused]] const X& operand) {
  using detail::DynamicOperand;
  if constexpr (std::same_as<X, NoOperand>) {
    return std::nullopt;
  } else if constexpr (detail::is_computed<X>) {
    return evaluated(executor, operand.shape, operand.function);
  } else if constexpr (is_reference<X>) {
    DynamicOperand result = dynamic_operand(executor, operand.values);
    detail::prepare(executor, operand.bounds);
    result.bounds = detail::dynamic_view(broadcast_to(operand.bounds.view(), operand.values.shape()));
    result.type = {operand.output};
    return result;
  } else if constexpr (detail::Quantized<X>) {
    using Values = Tensor<float, X::rank, detail::ScratchSpace<E>>;
    const auto values = std::make_shared<const Values>(detail::restored(executor, operand));
    DynamicOperand result = dynamic_operand(executor, *values);
    result.type = detail::operand_type(operand.format());
    result.owner = values;
    return result;
  } else if constexpr (ReadByUser<X>) {
    detail::prepare(executor, operand);
    const auto read = [view = operand.view()](const auto& index) { return view[index]; };
    const auto kept = std::make_shared<decltype(read)>(read);
    DynamicOperand result = evaluated(executor, operand.view().shape(), *kept);
    result.owner = kept;
    return result;
  } else {
    detail::prepare(executor, operand);
    const detail::DynamicView view = detail::dynamic_view(operand.view());
    if constexpr (std::same_as<X, detail::Widened<detail::ViewOf<const X>>>)
      return DynamicOperand{view.shape, {operand.original}, view};
    else
      return DynamicOperand{view.shape, {*view.type}, view};
  }
}

template <class X>
inline constexpr std::size_t operand_rank = detail::tensor_rank<const X>;
template <std::size_t Rank, class Function>
inline constexpr std::size_t operand_rank<Computed<Rank, Function>> = Rank;
template <detail::Quantized X>
inline constexpr std::size_t operand_rank<X> = X::rank;
template <std::size_t Rank, class Space>
inline constexpr std::size_t operand_rank<Reference<Rank, Space>> = Rank;

template <std::size_t Rank, class... Operands>
inline constexpr bool have_rank = ((operand_rank<Operands> == Rank) && ...);

template <class X>
concept OnHost = (TensorLike<const X> && std::same_as<detail::SpaceOf<const X>, HostSpace>) ||
                 ((detail::Quantized<X> || is_reference<X>) && std::same_as<typename X::Space, HostSpace>);

/// A reference runs on the `Cpu` if an operand is a host tensor, and else on the current stream.
template <class... Operands>
using ReferenceSpace = std::conditional_t<(OnHost<Operands> || ...), HostSpace, DeviceSpace>;

template <class X, class Otherwise>
struct OperandSpace : std::type_identity<Otherwise> {};
template <detail::RealTensor X, class Otherwise>
struct OperandSpace<X, Otherwise> : std::type_identity<detail::SpaceOf<const X>> {};
template <class X, class Otherwise>
  requires detail::Quantized<X> || is_reference<X>
struct OperandSpace<X, Otherwise> : std::type_identity<typename X::Space> {};

/// The `Cpu` first waits for the current stream, if any operand is in memory that the stream may be writing.
template <class... Operands>
auto reference_executor() {
  return detail::default_executor<typename OperandSpace<Operands, ReferenceSpace<Operands...>>::type...>();
}

/// Throws if a kernel that the call makes in the user's source would lose a NaN or an infinity.
template <class Epilogue, class... Operands>
void check_user_kernels([[maybe_unused]] const char* operation) {
  if constexpr (!std::same_as<Epilogue, NoEpilogue> || (ReadByUser<Operands> || ...))
    check_keeps_non_finite<Epilogue, Operands...>(operation);
}

/// Calls `compute(stream, operands..., options, results...)` with a result of each rank, and applies the epilogue to
/// the first. Returns that alone, or a tuple.
template <std::size_t Rank, std::size_t... MoreRanks, class Epilogue, class... Operands>
auto run_reference(const auto& compute, const auto& options, [[maybe_unused]] const Epilogue& epilogue,
                   const Operands&... operands) {
  using Space = ReferenceSpace<Operands...>;
  constexpr bool has_epilogue = !std::same_as<Epilogue, NoEpilogue>;
  const auto executor = reference_executor<Operands...>();
  return [&](Result<Rank, Space> first, Result<MoreRanks, Space>... more) {
    first.awaits_epilogue = has_epilogue;
    compute(detail::stream_of(executor), dynamic_operand(executor, operands)..., options, first, more...);
    if constexpr (has_epilogue)
      first.apply(executor, epilogue);
    if constexpr (sizeof...(more) == 0)
      return first.take();
    else
      return std::tuple{first.take(), more.take()...};
  }({}, Result<MoreRanks, Space>{}...);
}

} // namespace weft
