// Runs one reference: once on its exact operands and, if any is an earlier result, again for each noisy run.
export module weft.reference:step;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :operands;
import :result;

export namespace weft::detail {

/// Makes the memory of a result, once a reference has found its shape.
class ResultSink {
public:
  enum class Wanted : std::uint8_t { result, draft, values };

  ResultSink(SpaceKind space, Wanted wanted, bool is_chained)
      : space_{space}, wanted_{wanted}, is_chained_{is_chained} {}

  [[nodiscard]] ResultWriter open(std::span<const Index> shape, const ErrorModel& model);

  /// After `open`, for a step that a kernel may compute with one more rounding to its input type, or without.
  /// Returns the writer for the values with it, unless the bounds must hold both forms at once, as in a chain.
  [[nodiscard]] std::optional<ResultWriter> open_other_form();

  /// Says that the step has a kink or a jump, which noise alone may not reach.
  void note_branches() { has_branches_ = true; }

  /// Says that the result is a sum or a loss, which kernels keep in `float` whatever their operands are.
  void note_statistic() { is_statistic_ = true; }

  [[nodiscard]] bool is_statistic() const { return is_statistic_; }
  [[nodiscard]] bool wants_bounds() const { return wanted_ != Wanted::values; }
  [[nodiscard]] bool has_branches() const { return has_branches_; }
  [[nodiscard]] bool holds_both_forms() const { return holds_both_forms_; }
  [[nodiscard]] const std::shared_ptr<DynamicReference>& made() const { return made_; }

private:
  SpaceKind space_;
  Wanted wanted_;
  bool is_chained_;
  bool has_branches_ = false;
  bool is_statistic_ = false;
  bool holds_both_forms_ = false;
  std::shared_ptr<DynamicReference> made_;
};

/// The arguments of one evaluation.
struct StepCall {
  DynamicExecutor executor;
  std::span<const OptionalOperand> operands;
  const void* options;
  std::span<ResultSink> results;
};

/// A reference, free of the types of its arguments.
struct Step {
  void (*compute)(const StepCall& call);
  const void* options;
  std::size_t results = 1;
  /// If there is one, it calls `write.apply` on each element of the first result.
  void (*apply_epilogue)(const void* context, const ResultWriter& write, std::span<const Index> shape) = nullptr;
  const void* epilogue_context = nullptr;
};

/// Sets `step.results` entries of `results`.
void run_step(DynamicExecutor executor, const Step& step, std::span<const OptionalOperand> operands,
              SharedReference* results);

/// Reads the signature of a reference's function: an executor, the operands, the options, and a sink for each result.
template <class Function>
struct StepSignature;
template <class... Parameters>
struct StepSignature<void (*)(DynamicExecutor, Parameters...)> {
  static constexpr std::size_t results = (0 + ... + std::same_as<Parameters, ResultSink&>);
  static constexpr std::size_t operands = sizeof...(Parameters) - results - 1;
  template <std::size_t Position>
  using Parameter = __type_pack_element<Position, Parameters...>;
  using Options = std::remove_cvref_t<Parameter<operands>>;

  template <auto Function>
  static void call(const StepCall& given) {
    [&]<std::size_t... Position>(std::index_sequence<Position...>) {
      Function(given.executor, argument<Position>(given)...);
    }(std::index_sequence_for<Parameters...>{});
  }

private:
  template <std::size_t Position>
  static Parameter<Position> argument(const StepCall& given) {
    if constexpr (Position > operands)
      return given.results[Position - operands - 1];
    else if constexpr (Position == operands)
      return *static_cast<const Options*>(given.options);
    else if constexpr (std::same_as<Parameter<Position>, const OptionalOperand&>)
      return given.operands[Position];
    else
      return *given.operands[Position];
  }
};

/// The step refers to the options.
template <auto Function>
Step step_of(const typename StepSignature<decltype(Function)>::Options& options) {
  using Signature = StepSignature<decltype(Function)>;
  return {Signature::template call<Function>, &options, Signature::results};
}

} // namespace weft::detail

namespace weft {

/// Leaves a reference's values as they are.
struct NoEpilogue {};

/// Throws if a kernel that the call makes in the user's source would lose a NaN or an infinity.
template <class Epilogue, class... Operands>
void check_user_kernels([[maybe_unused]] const char* operation) {
  if constexpr (!std::same_as<Epilogue, NoEpilogue> || (ReadByUser<Operands> || ...))
    detail::check_keeps_non_finite<Epilogue, Operands...>(operation);
}

template <std::size_t Rank, Executor E, class Epilogue>
struct BoundEpilogue {
  const E& executor;
  const Epilogue& epilogue;

  static void apply(const void* context, const detail::ResultWriter& write, std::span<const Index> lengths) {
    static_assert(std::invocable<const Epilogue&, double, const Extent<Rank>&>,
                  "an epilogue takes a double and its index");
    const auto& bound = *static_cast<const BoundEpilogue*>(context);
    const Extent<Rank> shape = detail::extent_with_rank<Rank>(lengths);
    tensor_foreach(bound.executor, shape,
                   [write, layout = Layout{shape}, function = bound.epilogue](const Extent<Rank>& index) {
                     write.apply(layout(index), [&](double value) { return convert<double>(function(value, index)); });
                   });
  }
};

/// Runs a step whose results have these ranks, and applies the epilogue to the first. Returns that alone, or a tuple.
template <std::size_t Rank, std::size_t... MoreRanks, class Epilogue, class... Operands>
auto run_reference(detail::Step step, [[maybe_unused]] const Epilogue& epilogue, const Operands&... operands) {
  using Space = ReferenceSpace<Operands...>;
  const auto executor = detail::reference_executor<Operands...>();
  detail::OperandList list;
  (detail::add_operand(list, executor, operands), ...);
  [[maybe_unused]] const BoundEpilogue<Rank, std::remove_const_t<decltype(executor)>, Epilogue> bound{executor,
                                                                                                      epilogue};
  if constexpr (!std::same_as<Epilogue, NoEpilogue>) {
    step.apply_epilogue = decltype(bound)::apply;
    step.epilogue_context = &bound;
  }
  detail::SharedReference results[1 + sizeof...(MoreRanks)];
  detail::run_step(executor, step, list.all(), results);
  if constexpr (sizeof...(MoreRanks) == 0) {
    return detail::typed_reference<Rank, Space>(results[0]);
  } else {
    std::size_t next = 0; // braces take the elements in order
    return std::tuple{detail::typed_reference<Rank, Space>(results[0]),
                      detail::typed_reference<MoreRanks, Space>(results[++next])...};
  }
}

} // namespace weft
