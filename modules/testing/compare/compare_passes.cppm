// Joins the typed `compare`, the kernels of a judge, and the code that runs any comparison.
export module weft.testing:compare_passes;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :comparison;
import :error_model;
import :locate_errors;
import :measure_errors;
import :pair_reader;
import :tolerance;
import :verdict;

namespace weft {

/// The parts of a comparison that depend on the element types.
struct ComparePasses {
  Index measure_width; ///< Of a packet.
  Index locate_width;
  void (*measure)(const StreamRef* stream, const ComparedViews& views, Index blocks, const MeasurePlan& plan);
  void (*locate)(const StreamRef* stream, const ComparedViews& views, Index blocks, const LocatePlan& plan);
  DescribedPair (*describe)(const ComparedViews& views, const PairPlace& place);
};

/// Stands for both platforms.
struct EitherPlatform {};

/// Compiles the kernel for `On` alone.
template <class On>
void launch_pass([[maybe_unused]] const StreamRef* stream, detail::Grid grid, const auto& kernel) {
  if constexpr (std::same_as<On, Cpu>)
    detail::launch(Cpu{}, grid, kernel);
  else if constexpr (std::same_as<On, Gpu>)
    detail::launch(*stream, grid, kernel);
  else
    detail::with_executor(stream, [&](const auto& executor) { detail::launch(executor, grid, kernel); });
}

template <class On, class Judge>
void measure_with(const StreamRef* stream, const ComparedViews& views, Index blocks, const MeasurePlan& plan) {
  launch_pass<On>(stream, {blocks, MeasurePlan::shared_bytes}, MeasureKernel<Judge>{plan, Judge{views}});
}

template <class On, class Judge>
void locate_with(const StreamRef* stream, const ComparedViews& views, Index blocks, const LocatePlan& plan) {
  launch_pass<On>(stream, {blocks, plan.shared_bytes()}, LocateKernel<Judge>{plan, Judge{views}});
}

template <class Judge>
DescribedPair describe_with(const ComparedViews& views, const PairPlace& place) {
  return Judge{views}.describe(place);
}

template <class On, class Judge>
ComparePasses passes_of() {
  return {Judge::width, Judge::width, measure_with<On, Judge>, locate_with<On, Judge>, describe_with<Judge>};
}

/// Returns the library's own, for views that each have a `DataType`.
ComparePasses library_passes(const ComparedViews& views);

/// `OtherPrecisions` of any rank.
struct DynamicPrecisions {
  detail::DynamicView gains;
  detail::DynamicView float_errors;
  ErrorModel model;
};

} // namespace weft

export namespace weft::detail {

/// What a `Reference` brings beside its `Bounds`.
struct ReferenceExtras {
  DataType output;
  std::optional<DynamicPrecisions> precisions = {}; ///< These and its bounds are packed alike.
};

/// The options of `compare`, free of rank and type. Bounds and a mask have the shape of the compared tensors.
struct DynamicCriteria {
  std::optional<Tolerance> tolerance;
  bool by_bits = false;
  std::optional<DynamicView> bounds;
  bool matching_nans = false;
  std::optional<ReferenceExtras> reference;
  std::optional<DynamicView> mask;
  std::optional<DynamicView> baseline;
  double factor = 2;
  std::optional<WholeTensor> whole;
  std::vector<std::string_view> axis_names;
};

} // namespace weft::detail

namespace weft {

/// What a comparison needs to know of its element types, which may be the user's own.
struct ComparedTypes {
  using PassesFor = ComparePasses (*)(const ComparedViews&);

  DataType value_type; ///< That of the actual elements, or what their type stands for.
  Tolerance actual_default;
  Tolerance expected_default;
  PassesFor passes = library_passes;
  PassesFor baseline_passes = library_passes; ///< With the baseline as the actual side,
  PassesFor swapped_passes = library_passes;  ///< and with the two sides swapped.
};

/// Runs a comparison and waits for it. `axes` has an entry for each axis.
void compare_views(const StreamRef* stream, const detail::DynamicView& actual, const detail::DynamicView& expected,
                   const detail::DynamicShard& shard, const detail::DynamicCriteria& criteria,
                   const ComparedTypes& types, ComparisonCore& core, AxisCounts* axes);

} // namespace weft
