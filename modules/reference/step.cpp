module weft.reference;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {
namespace {

using Wanted = ResultSink::Wanted;

/// A step on operands of which some are the inexact results of earlier ones.
class ChainedStep {
public:
  ChainedStep(DynamicExecutor executor, const Step& step, std::vector<OptionalOperand> operands)
      : executor_{executor}, step_{step}, operands_{std::move(operands)} {}

  /// Carries the errors of the operands at those positions into the drafts, and finishes all that await no epilogue.
  void carry(const std::vector<std::size_t>& inexact, std::span<const ResultSink> drafts) {
    std::vector<NoisyResult> results;
    for (const ResultSink& draft : drafts)
      results.emplace_back(*draft.made());

    for (int run = 0; run < noisy_runs; ++run) {
      evaluate(inexact, [&](const DynamicReference& operand) { return noisy_values(executor_, operand, run); });
      for (const auto [result, sink] : ranges::views::zip(results, sinks_))
        result.add_noisy_run(executor_, run, sink.made()->values.view());
    }
    if (ranges::any_of(drafts, &ResultSink::has_branches))
      for (const std::size_t position : inexact)
        for (const bool upper : {false, true}) {
          evaluate({position},
                   [&](const DynamicReference& operand) { return extreme_values(executor_, operand, upper); });
          for (const auto [result, sink] : ranges::views::zip(results, sinks_))
            result.add_extreme_run(executor_, sink.made()->values.view());
        }

    for (const auto [number, draft] : ranges::views::enumerate(drafts))
      results[number].finish(executor_, {.own_rounding = draft.holds_both_forms() ? draft.made()->model.input : 0},
                             number == 0 && step_.apply_epilogue != nullptr);
  }

private:
  /// Runs the step with `values_of(reference)` in the place of some operands.
  void evaluate(const std::vector<std::size_t>& positions, const auto& values_of) {
    std::vector<OptionalOperand> changed = operands_;
    std::vector<DynamicTensor> memory;
    for (const std::size_t position : positions)
      changed[position]->values = memory.emplace_back(values_of(*changed[position]->reference)).view();
    step_.compute({executor_, changed, step_.options, sinks_});
  }

  DynamicExecutor executor_;
  const Step& step_;
  std::vector<OptionalOperand> operands_;
  std::vector<ResultSink> sinks_{step_.results, ResultSink{scratch_space(executor_), Wanted::values, true}};
};

/// Exact integers stay integers, unless the kernel is said to keep them as floats.
bool is_exact_integer(DynamicExecutor executor, const DynamicReference& reference) {
  const ErrorModel& model = reference.model;
  return model.own == OwnPrecision::integers && (!model.is_output_named || is_integer(model.output_type)) &&
         integer_facts(executor, reference).are_exact;
}

/// Returns the type in which a kernel may keep the result of a step that names none: the narrowest float of 16 bits or
/// more among the operands. Narrower floats alone give bfloat.
DataType usual_result_type(std::span<const OptionalOperand> operands) {
  const auto any_is = [&](const auto& is_wanted) {
    return ranges::any_of(operands, [&](const OptionalOperand& one) { return one && is_wanted(one->type); });
  };
  for (const DataType type : {DataType::bfloat16, DataType::float16, DataType::float32})
    if (any_is([type](const OperandType& own) { return own.type == type; }))
      return type;
  const auto is_narrow = [](const OperandType& own) {
    return own.is_scaled || (!is_integer(own.type) && size_of(own.type) == 1);
  };
  return any_is(is_narrow) ? DataType::bfloat16 : DataType::float32;
}

} // namespace

ResultWriter ResultSink::open(std::span<const Index> shape, const ErrorModel& model) {
  if (!made_) // the noisy runs share one
    made_ = std::make_shared<DynamicReference>(shape, model, space_);
  ResultWriter write = made_->writer(wanted_ == Wanted::draft);
  if (!wants_bounds())
    write.bounds = nullptr;
  return write;
}

std::optional<ResultWriter> ResultSink::open_other_form() {
  holds_both_forms_ = is_chained_;
  if (is_chained_)
    return std::nullopt;
  made_->other_form = std::make_shared<DynamicReference>(made_->shape(), made_->model, space_);
  return made_->other_form->writer(wanted_ == Wanted::draft);
}

void run_step(DynamicExecutor executor, const Step& step, std::span<const OptionalOperand> operands,
              SharedReference* results) {
  std::vector<OptionalOperand> exact{operands.begin(), operands.end()};
  std::vector<std::size_t> inexact;
  for (const auto [position, operand] : ranges::views::enumerate(exact))
    if (operand && operand->reference && is_exact_integer(executor, *operand->reference))
      operand->type = {operand->reference->model.is_output_named ? operand->type.type : DataType::int32};
    else if (operand && operand->reference)
      inexact.push_back(position);

  std::vector<ResultSink> sinks;
  for (std::size_t number = 0; number < step.results; ++number) {
    const bool has_more_to_come = !inexact.empty() || (number == 0 && step.apply_epilogue != nullptr);
    sinks.emplace_back(scratch_space(executor), has_more_to_come ? Wanted::draft : Wanted::result, !inexact.empty());
  }
  step.compute({executor, exact, step.options, sinks});
  for (const ResultSink& sink : sinks)
    if (ErrorModel& model = sink.made()->model;
        !model.is_output_named && model.own == OwnPrecision::none && !sink.is_statistic())
      model.kept_type = usual_result_type(exact);
  for (const std::size_t position : inexact)
    for (const ResultSink& sink : sinks)
      if (sink.made()->note.empty())
        sink.made()->note = operands[position]->reference->note;
  if (!inexact.empty())
    ChainedStep{executor, step, std::move(exact)}.carry(inexact, sinks);
  if (step.apply_epilogue != nullptr)
    for (const DynamicReference* form = sinks[0].made().get(); form != nullptr; form = form->other_form.get())
      step.apply_epilogue(step.epilogue_context, form->writer(false), form->shape());
  for (const auto [number, sink] : ranges::views::enumerate(sinks))
    results[number] = sink.made();
}

} // namespace weft::detail
