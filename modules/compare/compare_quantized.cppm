// `compare` where a side is quantized.
export module weft.compare:compare_quantized;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import :compare_tensors;
import :tolerance;

export namespace weft::detail {

/// All of a `QuantizedComparison` that does not depend on its rank.
struct BlockDifferences {
  bool passed = true;
  Index scales = 0;
  Index codes = 0;
  Index ties = 0;
  std::vector<std::vector<Index>> first_blocks;
  std::string report;
};

/// `source` holds the values that were quantized, if either side of a tie is to pass. It waits.
BlockDifferences compare_blocks(detail::DynamicExecutor executor, const detail::DynamicQuantized& actual,
                                const detail::DynamicQuantized& expected,
                                const std::optional<detail::DynamicView>& source, bool by_bits = false);

} // namespace weft::detail

namespace weft {

using detail::BlockDifferences;

/// Returns the values of a quantized tensor, and refers to anything else.
template <class X>
decltype(auto) values_of([[maybe_unused]] const auto& executor, const X& side) {
  if constexpr (detail::Quantized<X>)
    return detail::restored(executor, side);
  else
    return (side);
}

} // namespace weft

export namespace weft {

/// Where one of these values, from which the expected side was made, lies halfway between two codes, both pass.
template <TensorLike X>
struct EitherTie {
  X& values;
};
template <class X>
EitherTie(const X&) -> EitherTie<const X>;

/// Whether two quantized tensors agree, and if not, in which blocks.
template <std::size_t Rank>
class [[nodiscard]] QuantizedComparison {
public:
  explicit QuantizedComparison(BlockDifferences differences) : differences_{std::move(differences)} {}

  /// It also fails if the global scales differ, or if any padding is not zero.
  [[nodiscard]] bool passed() const { return differences_.passed; }

  /// Returns the blocks whose scales or zero points differ.
  [[nodiscard]] Index scale_mismatches() const { return differences_.scales; }

  /// Returns the codes that differ in the other blocks.
  [[nodiscard]] Index code_mismatches() const { return differences_.codes; }

  /// Returns the codes that lie on the other side of a tie, and passed.
  [[nodiscard]] Index accepted_ties() const { return differences_.ties; }

  /// Returns the first eight blocks that differ in either way, by their indices among plain scales.
  [[nodiscard]] std::vector<Extent<Rank>> first_blocks() const {
    std::vector<Extent<Rank>> blocks;
    blocks.reserve(differences_.first_blocks.size());
    for (const std::vector<Index>& block : differences_.first_blocks)
      blocks.push_back(detail::extent_of<Rank>(block));
    return blocks;
  }

  [[nodiscard]] std::string report() const { return differences_.report; }

private:
  BlockDifferences differences_;
};

/// Compares codes and scales. The two may differ in packing and scale layout, but not in what their codes mean.
/// A scale of `float` may be off by two ULPs, as another formula makes it, unless `Bitwise` is given.
template <detail::Quantized Actual, detail::Quantized Expected, class... Values>
  requires(Actual::rank == Expected::rank && sizeof...(Values) <= 1)
QuantizedComparison<Actual::rank> compare(const Executor auto& executor, const Actual& actual, const Expected& expected,
                                          const EitherTie<Values>&... ties) {
  static_assert((detail::CoreNumber<detail::ElementOf<Values>> && ...),
                "EitherTie takes one of weft's own element types");
  (prepare_to_compare(executor, ties.values), ...);
  return QuantizedComparison<Actual::rank>{detail::compare_blocks(
      executor, detail::QuantizedAccess::parts(executor, actual), detail::QuantizedAccess::parts(executor, expected),
      {detail::dynamic_view(ties.values.view())...})};
}

template <detail::Quantized Actual, detail::Quantized Expected>
QuantizedComparison<Actual::rank> compare(const Executor auto& executor, const Actual& actual, const Expected& expected,
                                          const Bitwise& /*rule*/) {
  return QuantizedComparison<Actual::rank>{
      detail::compare_blocks(executor, detail::QuantizedAccess::parts(executor, actual),
                             detail::QuantizedAccess::parts(executor, expected), {}, true)};
}

/// With a tensor or a `Reference` on the other side, or with any other option, it compares the values as `float`.
template <class Actual, class Expected, class... Options>
  requires(detail::Quantized<Actual> != detail::Quantized<Expected> ||
           (detail::Quantized<Actual> && ((!is_option<EitherTie, Options> && !std::same_as<Options, Bitwise>) || ...)))
auto compare(const Executor auto& executor, const Actual& actual, const Expected& expected, const Options&... options) {
  static_assert(!(is_option<EitherTie, Options> || ...),
                "EitherTie is for two quantized tensors, and takes no other option");
  const detail::ExecutorScope scope{executor};
  return compare(executor, values_of(executor, actual), values_of(executor, expected), options...);
}

template <detail::Quantized Actual, class Expected, class... Options>
auto compare(const Actual& actual, const Expected& expected, const Options&... options) {
  using Space = Actual::Space;
  return compare(
      detail::executor_between<Space, typename Expected::Space, typename OptionSpace<Options, Space>::type...>(),
      actual, expected, options...);
}

} // namespace weft
