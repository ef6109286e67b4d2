// Joins the typed `compare`, the kernels of a judge, and the code that runs any comparison.
export module weft.compare:compare_passes;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.reference;
import :comparison;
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
  void (*measure)(detail::DynamicExecutor executor, const ComparedViews& views, Index blocks, const MeasurePlan& plan);
  void (*locate)(detail::DynamicExecutor executor, const ComparedViews& views, Index blocks, const LocatePlan& plan);
  DescribedPair (*describe)(const ComparedViews& views, const PairPlace& place);
};

/// Stands for both platforms.
struct EitherPlatform {};

/// Compiles the kernel for `On` alone.
template <class On>
void launch_pass([[maybe_unused]] detail::DynamicExecutor executor, detail::Grid grid, const auto& kernel) {
  if constexpr (std::same_as<On, Cpu>)
    detail::launch(Cpu{}, grid, kernel);
  else if constexpr (std::same_as<On, Gpu>)
    detail::launch(executor.stream(), grid, kernel);
  else
    detail::with_executor(executor, [&](const auto& on) { detail::launch(on, grid, kernel); });
}

template <class On, class Judge>
void measure_with(detail::DynamicExecutor executor, const ComparedViews& views, Index blocks, const MeasurePlan& plan) {
  launch_pass<On>(executor, {blocks, MeasurePlan::shared_bytes}, MeasureKernel<Judge>{plan, Judge{views}});
}

template <class On, class Judge>
void locate_with(detail::DynamicExecutor executor, const ComparedViews& views, Index blocks, const LocatePlan& plan) {
  launch_pass<On>(executor, {blocks, plan.shared_bytes()}, LocateKernel<Judge>{plan, Judge{views}});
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

/// Converts so many packed elements of the user's own type.
using ElementReader = void (*)(const void* elements, Index count, std::complex<double>* values);

template <class T>
void read_elements(const void* elements, Index count, std::complex<double>* values) {
  for (Index at = 0; at < count; ++at)
    values[at] = convert<std::complex<double>>(static_cast<const T*>(elements)[at]);
}

} // namespace weft

export namespace weft::detail {

/// How many of each criterion a call of `compare` names.
struct CriterionCounts {
  int tolerances = 0;
  int bitwise = 0;
  int allowances = 0; ///< `Bounds` and `NoWorseThan`, and a `Reference` unless it is beside the latter.
};

/// In a typed call, this is a compile error.
constexpr void check_criteria(const CriterionCounts& counts) {
  check(counts.tolerances <= 1 && counts.allowances <= 1 &&
            (counts.bitwise == 0 || counts.tolerances + counts.bitwise + counts.allowances == 1),
        "compare takes Bitwise alone, or at most one Tolerance and one Bounds, Reference or NoWorseThan");
}

/// What a comparison needs to know of element types of the user's own.
struct OwnTypes {
  using PassesFor = ComparePasses (*)(const ComparedViews&);

  std::optional<DataType> actual; ///< That the actual elements stand for,
  std::optional<DataType> expected;
  PassesFor passes = library_passes;
  PassesFor baseline_passes = library_passes; ///< With the baseline as the actual side,
  PassesFor swapped_passes = library_passes;  ///< and with the two sides swapped.
  ElementReader readers[position_operand]{};  ///< By `PairOperand`, for each that has no `DataType`.
};

/// A call of `compare`, free of rank and type. Little of it is compiled in a user's source.
struct CompareCall {
  CompareCall();
  CompareCall(const CompareCall&) = delete;
  CompareCall& operator=(const CompareCall&) = delete;
  ~CompareCall();

  void set_expected(const SharedReference& expected_reference);
  void set_shard(const DynamicShard& shard);
  void set_axis_names(std::span<const std::string_view> names);

  /// Sets one of the optional views.
  static void set(std::optional<DynamicView>& option, DynamicView view);

  /// Waits for the result.
  [[nodiscard]] DynamicComparison run(DynamicExecutor executor) const;

  DynamicView actual;
  DynamicView expected;
  SharedReference reference;
  std::optional<Tolerance> tolerance;
  /// Takes the place of the types' `default_tolerance`. Like that, and unlike a named one, it excuses no large error.
  std::optional<Tolerance> usual_tolerance;
  bool by_bits = false;
  bool matching_nans = false;
  std::optional<DynamicView> bounds; ///< They broadcast, as the mask does.
  std::optional<DynamicView> mask;
  std::optional<DynamicView> baseline;
  double factor = 2;
  std::optional<WholeTensor> whole;
  std::optional<std::vector<Index>> whole_shape; ///< Of a `Shard`.
  std::vector<Index> origin;
  std::vector<std::string> axis_names;
  OwnTypes own_types;
};

/// Sets what `compare` calls with the report of each comparison that passes, but is not conclusive.
void set_inconclusive_handler(void (*handler)(std::string report));

} // namespace weft::detail
