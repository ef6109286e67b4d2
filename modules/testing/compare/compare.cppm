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

/// What a `Reference` brings beside its `Bounds`.
struct ReferenceExtras {
  Tolerance rounding; ///< To the actual tensor's type.
  std::optional<DynamicPrecisions> precisions;
};

template <class T>
concept Criterion =
    std::same_as<T, Tolerance> || std::same_as<T, Bitwise> || is_option<Bounds, T> || is_option<NoWorseThan, T>;

template <class T, std::size_t Rank>
concept CompareOption =
    Criterion<T> || is_option<Mask, T> || std::same_as<T, Shard<Rank>> || std::same_as<T, ReferenceExtras> ||
    std::same_as<T, WholeTensor> || std::same_as<T, AxisNames<Rank>>;

constexpr void widen_by(Tolerance& tolerance, const Tolerance& more) {
  check(more.absolute >= 0 && more.relative >= 0, "compare: the tolerances {} and {} must not be negative or NaN",
        more.absolute, more.relative);
  tolerance = {tolerance.absolute + more.absolute, tolerance.relative + more.relative,
               std::max(tolerance.ulps, more.ulps), tolerance.matching_nans || more.matching_nans};
}

template <class A, class E>
inline constexpr Tolerance looser_default{std::max(default_tolerance<A>.absolute, default_tolerance<E>.absolute),
                                          std::max(default_tolerance<A>.relative, default_tolerance<E>.relative)};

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

  Comparison<rank> result;
  [[maybe_unused]] std::conditional_t<(is_option<NoWorseThan, Options> || ...), std::pair<detail::DynamicView, double>,
                                      Absent> baseline{};
  Shard<rank> shard{actual.view().shape()};
  CompareRequest request{{detail::dynamic_view(actual.view()), detail::dynamic_view(expected.view())},
                         {criteria == 0 ? looser_default<A, E> : Tolerance{}},
                         detail::dynamic_shard(shard),
                         data_type_of<detail::ValueOf<A>>};
  prepare_to_compare(executor, actual);
  prepare_to_compare(executor, expected);
  [[maybe_unused]] const auto take_first = [&](std::optional<detail::DynamicView>& view, const auto& tensor) {
    prepare_to_compare(executor, tensor);
    if (!view)
      view = detail::dynamic_view(broadcast_to(tensor.view(), actual.view().shape()));
  };
  [[maybe_unused]] const auto apply = [&]<class Option>([[maybe_unused]] const Option& option) {
    if constexpr (std::same_as<Option, Tolerance>) {
      widen_by(request.rule.tolerance, option);
    } else if constexpr (is_option<Bounds, Option>) {
      request.rule.tolerance.matching_nans |= option.matching_nans;
      take_first(request.views.bounds, option.tensor);
    } else if constexpr (is_option<Mask, Option>) {
      take_first(request.views.mask, option.tensor);
    } else if constexpr (std::same_as<Option, ReferenceExtras>) {
      widen_by(request.rule.tolerance, option.rounding);
      request.precisions = option.precisions;
    } else if constexpr (std::same_as<Option, Bitwise>) {
      request.rule.by_bits = true;
    } else if constexpr (is_option<NoWorseThan, Option>) {
      prepare_to_compare(executor, option.baseline);
      baseline = {detail::dynamic_view(option.baseline.view()), option.factor};
    } else if constexpr (std::same_as<Option, WholeTensor>) {
      constexpr bool names_rule = criteria > (0 + ... + std::same_as<Options, ReferenceExtras>);
      request.whole = option;
      request.whole->mismatch_share = option.mismatch_share.value_or(names_rule ? 0 : 1);
    } else if constexpr (std::same_as<Option, Shard<rank>>) {
      shard = option;
    } else {
      name_axes(option.names, ComparisonAccess::axes(result));
    }
  };
  (apply(options), ...);

  using Platform = detail::PlatformOf<On>;
  using Bound = OptionElement<Bounds, Options...>::type;
  using MaskElement = OptionElement<Mask, Options...>::type;
  if constexpr ((is_option<NoWorseThan, Options> || ...)) {
    using B = OptionElement<NoWorseThan, Options...>::type;
    const auto& [view, factor] = baseline;
    check(factor >= 0, "compare: the factor {} must not be negative or NaN", factor);
    const CompareRequest other{
        {view, request.views.expected, {}, request.views.mask}, {}, request.shard, data_type_of<detail::ValueOf<B>>};
    request.rule.tolerance.absolute +=
        factor * baseline_error(detail::stream_of(executor), other,
                                passes_for<Platform, B, E, Absent, MaskElement>(other.views));
  }
  if constexpr ((std::same_as<Options, WholeTensor> || ...))
    request.swapped_passes = passes_for<Platform, E, A, Bound, MaskElement>(
        {request.views.expected, request.views.actual, request.views.bounds, request.views.mask});

  ComparisonAccess::shape(result) = shard.whole;
  const ComparePasses passes = passes_for<Platform, A, E, Bound, MaskElement>(request.views);
  compare_views(detail::stream_of(executor), request, passes, ComparisonAccess::core(result),
                ComparisonAccess::axes(result));
  return result;
}

/// Holds each element to the reference's own bound, and to a `Tolerance` on top of it if one is given.
template <detail::NumberTensor Actual, std::size_t Rank, class Space, class... Options>
  requires(!(is_option<NoWorseThan, Options> || ...))
Comparison<Rank> compare(const Executor auto& executor, const Actual& actual, const Reference<Rank, Space>& reference,
                         const Options&... options) {
  using Value = detail::ValueOf<detail::ElementOf<const Actual>>;
  ReferenceExtras extras;
  if constexpr (FloatNumber<Value>)
    extras.rounding = further_rounding(data_type_of<Value>, reference.output);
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
