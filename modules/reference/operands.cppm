// The operands of the references.
export module weft.reference:operands;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.quantize;
import :precision;
import :result;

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
  SharedReference reference = {}; ///< That it is the result of. In a noisy run, `values` differ from its own.
  /// Stands in for `values`. Each cell holds the bits of a flat position, and gets the value there.
  std::function<void(double* cells, Index count)> evaluate = {};
  std::shared_ptr<const void> owner = {};
};

using OptionalOperand = std::optional<DynamicOperand>;

/// Operands in the order of a reference's parameters. Nothing of it is compiled in a user's source.
class OperandList {
public:
  OperandList();
  OperandList(const OperandList&) = delete;
  OperandList& operator=(const OperandList&) = delete;
  ~OperandList();

  void add_none();
  void add(const DynamicView& values);
  void add(const SharedReference& reference);
  void add(DynamicOperand operand);

  [[nodiscard]] std::span<const OptionalOperand> all() const;

private:
  std::vector<OptionalOperand> operands_;
};

[[nodiscard]] DynamicOperand operand_of(const SharedReference& reference);

/// Returns the operand with axes of length 1 in front, if it has fewer than `rank`.
[[nodiscard]] DynamicOperand with_rank(DynamicOperand operand, std::size_t rank);

/// Returns an operand's values as `double`, packed, where the executor can read them.
[[nodiscard]] DynamicTensor packed_doubles(DynamicExecutor executor, const DynamicOperand& operand);

template <class Scale>
constexpr OperandType operand_type(const QuantFormat<Scale>& format) {
  return {format.element, format.rule > ScaleRule::even};
}
} // namespace detail

/// A tensor of real numbers, a quantized one, a `Computed`, or the `Reference` of an earlier step.
template <class T>
concept ReferenceOperand =
    detail::RealTensor<T> || detail::Quantized<T> || detail::is_computed<T> || detail::is_reference<T>;

} // namespace weft

namespace weft {

using detail::DynamicExecutor, detail::is_reference;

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

template <class X>
inline constexpr std::size_t operand_rank = detail::tensor_rank<const X>;
template <std::size_t Rank, class Function>
inline constexpr std::size_t operand_rank<Computed<Rank, Function>> = Rank;
template <detail::Quantized X>
inline constexpr std::size_t operand_rank<X> = X::rank;
template <std::size_t Rank, class Space>
inline constexpr std::size_t operand_rank<Reference<Rank, Space>> = Rank;
template <>
inline constexpr std::size_t operand_rank<NoOperand> = 0;

template <std::size_t Rank, class... Operands>
inline constexpr bool have_rank = ((operand_rank<Operands> == Rank) && ...);

template <class X, class Otherwise>
struct OperandSpace : std::type_identity<Otherwise> {};
template <detail::RealTensor X, class Otherwise>
struct OperandSpace<X, Otherwise> : std::type_identity<detail::SpaceOf<const X>> {};
template <class X, class Otherwise>
  requires detail::Quantized<X> || is_reference<X>
struct OperandSpace<X, Otherwise> : std::type_identity<typename X::Space> {};

/// A reference runs on the `Cpu` if an operand is a host tensor, and else on the current stream.
template <class... Operands>
using ReferenceSpace =
    std::conditional_t<(std::same_as<typename OperandSpace<Operands, DeviceSpace>::type, HostSpace> || ...), HostSpace,
                       DeviceSpace>;

} // namespace weft

export namespace weft::detail {

/// The `Cpu` first waits for the current stream, if any operand is in memory that the stream may be writing.
template <class... Operands>
auto reference_executor() {
  return default_executor<typename OperandSpace<Operands, ReferenceSpace<Operands...>>::type...>();
}

/// The list then refers to the operand.
template <Executor E, class X>
void add_operand(OperandList& list, [[maybe_unused]] const E& executor, [[maybe_unused]] const X& operand) {
  if constexpr (std::same_as<X, NoOperand>) {
    list.add_none();
  } else if constexpr (is_computed<X>) {
    list.add(evaluated(executor, operand.shape, operand.function));
  } else if constexpr (is_reference<X>) {
    prepare(executor, operand.values, operand.bounds);
    list.add(dynamic_reference(executor, operand));
  } else if constexpr (Quantized<X>) {
    const auto values = std::make_shared<const Tensor<float, X::rank, ScratchSpace<E>>>(restored(executor, operand));
    const DynamicView view = dynamic_view(values->view());
    list.add({.shape = view.shape, .type = operand_type(operand.format()), .values = view, .owner = values});
  } else if constexpr (ReadByUser<X>) {
    prepare(executor, operand);
    const auto read = [view = operand.view()](const auto& index) { return view[index]; };
    const auto kept = std::make_shared<decltype(read)>(read);
    DynamicOperand result = evaluated(executor, operand.view().shape(), *kept);
    result.owner = kept;
    list.add(std::move(result));
  } else if constexpr (std::same_as<X, Widened<ViewOf<const X>>>) {
    prepare(executor, operand);
    const DynamicView view = dynamic_view(operand.view());
    list.add({view.shape, {operand.original}, view});
  } else {
    prepare(executor, operand);
    list.add(dynamic_view(operand.view()));
  }
}

} // namespace weft::detail
