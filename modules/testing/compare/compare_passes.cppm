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

/// A call of `compare`, free of rank and type.
struct CompareRequest {
  ComparedViews views;
  Rule rule;
  detail::DynamicShard shard;
  DataType value_type;                              ///< That of the actual elements, or what their type stands for.
  std::optional<DynamicPrecisions> precisions = {}; ///< Of a reference, whose bounds and these are packed alike.
  std::optional<WholeTensor> whole = {};
  std::optional<ComparePasses> swapped_passes = {}; ///< For `whole`, which needs the norm of the actual side.
};

/// Returns the largest error of a `NoWorseThan`'s baseline, which stands as the actual side.
double baseline_error(const StreamRef* stream, const CompareRequest& request, const ComparePasses& passes);

void name_axes(std::span<const std::string_view> names, AxisCounts* axes);

/// Runs a comparison and waits for it. `axes` has an entry for each axis.
void compare_views(const StreamRef* stream, const CompareRequest& request, const ComparePasses& passes,
                   ComparisonCore& core, AxisCounts* axes);

} // namespace weft
