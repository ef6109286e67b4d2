// The operands of the references, and how a kernel reads them.
module;
#include <weft/attributes.hpp>
export module weft.testing:operands;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.quantize;
import :precision;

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
} // namespace detail

} // namespace weft

namespace weft {

/// A tensor of real numbers, a quantized one, or a `Computed`.
template <class T>
concept ReferenceOperand = detail::RealTensor<T> || detail::Quantized<T> || detail::is_computed<T>;

/// An operand as a kernel reads it.
template <std::size_t Rank, class Read>
struct Source {
  static constexpr std::size_t rank = Rank;
  using Value = std::remove_cvref_t<std::invoke_result_t<const Read&, const Extent<Rank>&>>;
  Extent<Rank> shape;
  Read read;
  OperandType type = {data_type_of<detail::ValueOf<Value>>};

  [[nodiscard]] WEFT_INLINE double operator[](const Extent<Rank>& index) const { return convert<double>(read(index)); }
};

template <class View>
struct ReadView {
  View view;
  WEFT_INLINE auto operator()(const Extent<View::rank>& index) const { return view[index]; }
};

/// Makes the `Source` of each operand, and keeps the values of the quantized ones for as long as it lives.
template <Executor E>
class Sources {
public:
  explicit Sources(const E& executor) : executor_{executor} {}

  template <ReferenceOperand X>
  auto of(const X& operand) {
    if constexpr (detail::is_computed<X>) {
      static_cast<void>(numel(operand.shape));
      detail::check_kernel_function(executor_, operand.function);
      return Source{operand.shape, operand.function};
    } else if constexpr (detail::Quantized<X>) {
      using Values = Tensor<float, X::rank, detail::ScratchSpace<E>>;
      const auto values = std::make_shared<const Values>(detail::restored(executor_, operand));
      restored_.push_back(values);
      auto source = of(*values);
      source.type = {operand.format().element, operand.format().rule > ScaleRule::even};
      return source;
    } else {
      detail::prepare(executor_, operand);
      Source source{operand.view().shape(), ReadView{operand.view()}};
      if constexpr (std::same_as<X, detail::Widened<detail::ViewOf<const X>>>)
        source.type = {operand.original};
      return source;
    }
  }

private:
  const E& executor_;
  std::vector<std::shared_ptr<const void>> restored_;
};

template <class X>
inline constexpr std::size_t operand_rank = detail::tensor_rank<const X>;
template <std::size_t Rank, class Function>
inline constexpr std::size_t operand_rank<Computed<Rank, Function>> = Rank;
template <detail::Quantized X>
inline constexpr std::size_t operand_rank<X> = X::rank;

/// Returns `value` along every axis.
template <std::size_t Rank>
constexpr Extent<Rank> all_axes(Index value) {
  Extent<Rank> extent;
  for (Index& entry : extent)
    entry = value;
  return extent;
}

struct ReadZero {
  constexpr double operator()(const auto& /*index*/) const { return 0; }
};

/// An operand that broadcasts to anything and adds nothing.
template <std::size_t Rank>
Computed<Rank, ReadZero> zero_operand() {
  return {all_axes<Rank>(1), {}};
}

template <class X>
concept OnHost = (TensorLike<const X> && std::same_as<detail::SpaceOf<const X>, HostSpace>) ||
                 (detail::Quantized<X> && std::same_as<typename X::Space, HostSpace>);

/// A reference runs on the `Cpu` if an operand is a host tensor, and else on the current stream.
template <class... Operands>
using ReferenceSpace = std::conditional_t<(OnHost<Operands> || ...), HostSpace, DeviceSpace>;

template <class X, class Otherwise>
struct OperandSpace : std::type_identity<Otherwise> {};
template <detail::RealTensor X, class Otherwise>
struct OperandSpace<X, Otherwise> : std::type_identity<detail::SpaceOf<const X>> {};
template <detail::Quantized X, class Otherwise>
struct OperandSpace<X, Otherwise> : std::type_identity<typename X::Space> {};

/// The `Cpu` first waits for the current stream, if any operand is in memory that the stream may be writing.
template <class... Operands>
auto reference_executor() {
  return detail::default_executor<typename OperandSpace<Operands, ReferenceSpace<Operands...>>::type...>();
}

/// Calls `visit(index)` for each index of a shape in turn, within one thread.
template <std::size_t Rank>
WEFT_INLINE void each_index(const Extent<Rank>& shape, const auto& visit) {
  for (const Index length : shape)
    if (length == 0)
      return;
  for (Extent<Rank> index;;) {
    visit(std::as_const(index));
    bool carries = true;
#pragma unroll
    for (std::size_t pace = 0; pace < Rank; ++pace)
      if (carries) {
        Index& digit = index[Rank - 1 - pace];
        ++digit;
        carries = digit == shape[Rank - 1 - pace];
        digit = carries ? 0 : digit;
      }
    if (carries)
      return;
  }
}

} // namespace weft
