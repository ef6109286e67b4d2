export module weft.compare:compare_tensors;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import weft.reference;
import :compare_passes;
import :comparison;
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
detail::OwnTypes::PassesFor passes_for() {
  if constexpr (detail::CoreNumber<A> && detail::CoreNumber<E> && CoreOption<Bound> && CoreOption<MaskElement>) {
    return library_passes;
  } else {
    detail::check_keeps_non_finite<A, E, Bound, MaskElement>("compare, on an element type of your own,");
    return [](const ComparedViews&) { return passes_of<On, TypedJudge<A, E, Bound, MaskElement>>(); };
  }
}

template <class T>
constexpr ElementReader reader_for() {
  if constexpr (std::same_as<T, Absent> || detail::NamedNumber<T>)
    return nullptr;
  else
    return read_elements<T>;
}

template <class On, class A, class E, class Bound, class MaskElement>
detail::OwnTypes own_types_of() {
  return {.actual = data_type_of<detail::ValueOf<A>>,
          .expected = data_type_of<detail::ValueOf<E>>,
          .passes = passes_for<On, A, E, Bound, MaskElement>(),
          .readers = {reader_for<A>(), reader_for<E>(), reader_for<Bound>(), reader_for<MaskElement>()}};
}

/// Declares a tensor that a comparison reads. A stream reads a host tensor through a copy, which needs no declaring.
template <Executor On, class X>
void prepare_to_compare([[maybe_unused]] const On& executor, [[maybe_unused]] const X& tensor) {
  if constexpr (!std::same_as<detail::SpaceOf<const X>, HostSpace>)
    detail::prepare(executor, tensor);
}

/// An option that says when a single element passes.
template <class T>
concept Criterion =
    std::same_as<T, Tolerance> || std::same_as<T, Bitwise> || is_option<Bounds, T> || is_option<NoWorseThan, T>;

/// What `compare` takes after its two tensors.
template <class T, std::size_t Rank>
concept CompareOption = Criterion<T> || is_option<Mask, T> || std::same_as<T, Shard<Rank>> ||
                        std::same_as<T, WholeTensor> || std::same_as<T, AxisNames<Rank>>;

/// The space of an option's tensor, if it has one.
template <class Option, class Otherwise>
struct OptionSpace : std::type_identity<Otherwise> {};
template <template <class> class Option, TensorLike X, class Otherwise>
struct OptionSpace<Option<X>, Otherwise> : std::type_identity<detail::SpaceOf<X>> {};

template <Executor On, class X>
detail::DynamicView view_to_compare(const On& executor, const X& tensor) {
  prepare_to_compare(executor, tensor);
  return detail::dynamic_view(tensor.view());
}

template <Executor On, class Option>
void add_option([[maybe_unused]] const On& executor, detail::CompareCall& call, [[maybe_unused]] const Option& option) {
  if constexpr (std::same_as<Option, Tolerance>) {
    call.tolerance = option;
  } else if constexpr (std::same_as<Option, Bitwise>) {
    call.by_bits = true;
  } else if constexpr (std::same_as<Option, WholeTensor>) {
    call.whole = option;
  } else if constexpr (is_option<Bounds, Option>) {
    call.matching_nans = option.matching_nans;
    call.set(call.bounds, view_to_compare(executor, option.tensor));
  } else if constexpr (is_option<Mask, Option>) {
    call.set(call.mask, view_to_compare(executor, option.tensor));
  } else if constexpr (is_option<NoWorseThan, Option>) {
    call.factor = option.factor;
    call.set(call.baseline, view_to_compare(executor, option.baseline));
  } else if constexpr (requires { option.origin; }) {
    call.set_shard(detail::dynamic_shard(option));
  } else {
    call.set_axis_names(option.names);
  }
}

/// Finishes a call whose expected side is set, and has elements of the type `E`.
template <class E, bool IsReference, Executor On, class Actual, class... Options>
auto run_comparison(const On& executor, detail::CompareCall& call, const Actual& actual, const Options&... options) {
  constexpr std::size_t rank = detail::tensor_rank<const Actual>;
  constexpr int baselines = (0 + ... + is_option<NoWorseThan, Options>);
  using A = detail::ElementOf<const Actual>;
  static_assert(
      (detail::check_criteria({(0 + ... + std::same_as<Options, Tolerance>), (0 + ... + std::same_as<Options, Bitwise>),
                               (0 + ... + is_option<Bounds, Options>)+std::max(baselines, int{IsReference})}),
       true));
  static_assert((0 + ... + is_option<Mask, Options>) <= 1, "compare takes at most one Mask");
  static_assert(std::same_as<A, E> || !(std::same_as<Options, Bitwise> || ...),
                "only tensors of one type can have the same bits");
  static_assert(rank <= max_compared_rank, "compare takes ranks up to 22");
  call.actual = view_to_compare(executor, actual);
  (add_option(executor, call, options), ...);

  using Platform = detail::PlatformOf<On>;
  using Bound =
      std::conditional_t<IsReference && baselines == 0, double, typename OptionElement<Bounds, Options...>::type>;
  using MaskElement = OptionElement<Mask, Options...>::type;
  call.own_types = own_types_of<Platform, A, E, Bound, MaskElement>();
  if constexpr (baselines > 0)
    call.own_types.baseline_passes =
        passes_for<Platform, typename OptionElement<NoWorseThan, Options...>::type, E, Absent, MaskElement>();
  if constexpr ((std::same_as<Options, WholeTensor> || ...))
    call.own_types.swapped_passes = passes_for<Platform, E, A, Bound, MaskElement>();
  return Comparison<rank>{call.run(executor)};
}

} // namespace weft

export namespace weft {

/// Compares two tensors of any layouts and types, and waits for the result. Unequal shapes throw. Without a criterion,
/// the looser of the two types' `default_tolerance` holds. On a stream, a host tensor is uploaded first.
template <Executor On, detail::NumberTensor Actual, detail::NumberTensor Expected,
          CompareOption<detail::tensor_rank<const Actual>>... Options>
Comparison<detail::tensor_rank<const Actual>> compare(const On& executor, const Actual& actual,
                                                      const Expected& expected, const Options&... options) {
  static_assert(detail::tensor_rank<const Actual> == detail::tensor_rank<const Expected>,
                "compare takes two tensors of one rank");
  detail::CompareCall call;
  call.expected = view_to_compare(executor, expected);
  return run_comparison<detail::ElementOf<const Expected>, false>(executor, call, actual, options...);
}

/// Holds each element to the reference's own bound, and to a `Tolerance` on top of it if one is given.
template <Executor On, detail::NumberTensor Actual, std::size_t Rank, class Space, CompareOption<Rank>... Options>
Comparison<Rank> compare(const On& executor, const Actual& actual, const Reference<Rank, Space>& reference,
                         const Options&... options) {
  static_assert(detail::tensor_rank<const Actual> == Rank, "compare takes two tensors of one rank");
  prepare_to_compare(executor, reference.values);
  prepare_to_compare(executor, reference.bounds);
  detail::CompareCall call;
  call.set_expected(detail::dynamic_reference(executor, reference));
  return run_comparison<double, true>(executor, call, actual, options...);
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
