export module weft.testing:compare;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import :compare_passes;
import :comparison;
import :error_model;
import :finite_math;
import :operands;
import :reference;
import :tolerance;
import :typed_judge;
import :verdict;

namespace weft {

template <template <class> class Option, class T>
inline constexpr bool is_option = false;
template <template <class> class Option, class X>
inline constexpr bool is_option<Option, Option<X>> = true;

/// The element type of the tensor in the option of a kind, or `Absent`.
template <template <class> class Option, class... Options>
struct OptionElement : std::type_identity<Absent> {};
template <template <class> class Option, class First, class... Rest>
struct OptionElement<Option, First, Rest...> : OptionElement<Option, Rest...> {};
template <template <class> class Option, class X, class... Rest>
struct OptionElement<Option, Option<X>, Rest...> : std::type_identity<detail::ElementOf<X>> {};

/// What the library's own kernels take as bounds or as a mask.
template <class T>
concept CoreOption = std::same_as<T, Absent> || (detail::CoreNumber<T> && RealNumber<T>);

/// Only an element type of the user's own makes kernels in the user's source.
template <class On, class A, class E, class Bound, class MaskElement>
ComparePasses passes_for([[maybe_unused]] const ComparedViews& views) {
  if constexpr (detail::CoreNumber<A> && detail::CoreNumber<E> && CoreOption<Bound> && CoreOption<MaskElement>) {
    return library_passes(views);
  } else {
    check_keeps_non_finite<A, E, Bound, MaskElement>("compare, on an element type of your own,");
    return passes_of<On, TypedJudge<A, E, Bound, MaskElement>>();
  }
}

/// Declares a tensor that a comparison reads. A stream reads a host tensor through a copy, which needs no declaring.
template <Executor On, class X>
void prepare_to_compare([[maybe_unused]] const On& executor, [[maybe_unused]] const X& tensor) {
  if constexpr (!OnHost<X>)
    detail::prepare(executor, tensor);
}

template <class T>
concept Criterion =
    std::same_as<T, Tolerance> || std::same_as<T, Bitwise> || is_option<Bounds, T> || is_option<NoWorseThan, T>;

template <class T, std::size_t Rank>
concept CompareOption =
    Criterion<T> || is_option<Mask, T> || std::same_as<T, Shard<Rank>> || std::same_as<T, detail::ReferenceExtras> ||
    std::same_as<T, WholeTensor> || std::same_as<T, AxisNames<Rank>>;

/// The space of an option's tensor, if it has one.
template <class Option, class Otherwise>
struct OptionSpace : std::type_identity<Otherwise> {};
template <template <class> class Option, TensorLike X, class Otherwise>
struct OptionSpace<Option<X>, Otherwise> : std::type_identity<detail::SpaceOf<X>> {};

} // namespace weft

export namespace weft {

/// Compares two tensors of any layouts and types, and waits for the result. Unequal shapes throw. Without a criterion,
/// the looser of the two types' `default_tolerance` holds. On a stream, a host tensor is uploaded first.
template <Executor On, detail::NumberTensor Actual, detail::NumberTensor Expected,
          CompareOption<detail::tensor_rank<const Actual>>... Options>
Comparison<detail::tensor_rank<const Actual>> compare(const On& executor, const Actual& actual,
                                                      const Expected& expected, const Options&... options) {
  constexpr std::size_t rank = detail::tensor_rank<const Actual>;
  using A = detail::ElementOf<const Actual>;
  using E = detail::ElementOf<const Expected>;
  static_assert(rank == detail::tensor_rank<const Expected>, "compare takes two tensors of one rank");
  constexpr int criteria = (0 + ... + Criterion<Options>);
  static_assert(criteria <= 1 || (criteria == 2 && (0 + ... + std::same_as<Options, Tolerance>) == 1 &&
                                  !(std::same_as<Options, Bitwise> || ...)),
                "compare takes Bitwise alone, or at most one Tolerance and one Bounds, Reference or NoWorseThan");
  static_assert(std::same_as<A, E> || !(std::same_as<Options, Bitwise> || ...),
                "only tensors of one type can have the same bits");
  static_assert(rank <= max_compared_rank, "compare takes ranks up to 22");

  detail::DynamicCriteria given;
  Shard<rank> shard{actual.view().shape()};
  prepare_to_compare(executor, actual);
  prepare_to_compare(executor, expected);
  [[maybe_unused]] const auto take_first = [&](std::optional<detail::DynamicView>& view, const auto& tensor) {
    prepare_to_compare(executor, tensor);
    if (!view)
      view = detail::dynamic_view(broadcast_to(tensor.view(), actual.view().shape()));
  };
  [[maybe_unused]] const auto apply = [&]<class Option>([[maybe_unused]] const Option& option) {
    if constexpr (std::same_as<Option, Tolerance>) {
      given.tolerance = option;
    } else if constexpr (is_option<Bounds, Option>) {
      given.matching_nans = option.matching_nans;
      take_first(given.bounds, option.tensor);
    } else if constexpr (is_option<Mask, Option>) {
      take_first(given.mask, option.tensor);
    } else if constexpr (std::same_as<Option, detail::ReferenceExtras>) {
      given.reference = option;
    } else if constexpr (std::same_as<Option, Bitwise>) {
      given.by_bits = true;
    } else if constexpr (is_option<NoWorseThan, Option>) {
      prepare_to_compare(executor, option.baseline);
      given.baseline = detail::dynamic_view(option.baseline.view());
      given.factor = option.factor;
    } else if constexpr (std::same_as<Option, WholeTensor>) {
      given.whole = option;
    } else if constexpr (std::same_as<Option, Shard<rank>>) {
      shard = option;
    } else {
      given.axis_names.assign(option.names, option.names + rank);
    }
  };
  (apply(options), ...);

  using Platform = detail::PlatformOf<On>;
  using Bound = OptionElement<Bounds, Options...>::type;
  using MaskElement = OptionElement<Mask, Options...>::type;
  ComparedTypes types{data_type_of<detail::ValueOf<A>>, default_tolerance<A>, default_tolerance<E>,
                      passes_for<Platform, A, E, Bound, MaskElement>};
  if constexpr ((is_option<NoWorseThan, Options> || ...))
    types.baseline_passes =
        passes_for<Platform, typename OptionElement<NoWorseThan, Options...>::type, E, Absent, MaskElement>;
  if constexpr ((std::same_as<Options, WholeTensor> || ...))
    types.swapped_passes = passes_for<Platform, E, A, Bound, MaskElement>;

  Comparison<rank> result;
  ComparisonAccess::shape(result) = shard.whole;
  compare_views(detail::stream_of(executor), detail::dynamic_view(actual.view()), detail::dynamic_view(expected.view()),
                detail::dynamic_shard(shard), given, types, ComparisonAccess::core(result),
                ComparisonAccess::axes(result));
  return result;
}

/// Holds each element to the reference's own bound, and to a `Tolerance` on top of it if one is given.
template <detail::NumberTensor Actual, std::size_t Rank, class Space, class... Options>
  requires(!(is_option<NoWorseThan, Options> || ...))
Comparison<Rank> compare(const Executor auto& executor, const Actual& actual, const Reference<Rank, Space>& reference,
                         const Options&... options) {
  detail::ReferenceExtras extras{reference.output};
  // Its user may have put other bounds in.
  if (const auto& other = reference.other_precisions;
      other && other->gains.layout() == reference.bounds.layout() && other->gains.shape() == actual.view().shape()) {
    prepare_to_compare(executor, other->gains);
    prepare_to_compare(executor, other->float_errors);
    extras.precisions = {detail::dynamic_view(other->gains.view()), detail::dynamic_view(other->float_errors.view()),
                         other->model};
  }
  return compare(executor, actual, reference.values, Bounds{reference.bounds}, extras, options...);
}

template <detail::NumberTensor Actual, std::size_t Rank, class Space, class... Options>
  requires(is_option<NoWorseThan, Options> || ...)
Comparison<Rank> compare(const Executor auto& executor, const Actual& actual, const Reference<Rank, Space>& reference,
                         const Options&... options) {
  return compare(executor, actual, reference.values, options...);
}

/// Runs on the `Cpu` if the host can reach all the tensors and one is a host tensor, and else on the current stream.
template <detail::NumberTensor Actual, class Expected, class... Options>
auto compare(const Actual& actual, const Expected& expected, const Options&... options) {
  using Space = detail::SpaceOf<const Actual>;
  return compare(
      detail::executor_between<Space, typename Expected::Space, typename OptionSpace<Options, Space>::type...>(),
      actual, expected, options...);
}

} // namespace weft
