module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :attention_pieces;
import :inexact;
import :inputs;
import :lines;
import :products;

namespace weft {
namespace {

void attend(const AttentionPlan& plan, ResultSink& result, ResultSink* log_sum_exp, const ErrorModel& logarithm_model) {
  const std::vector shape{plan.query_shape[0], plan.query_shape[1], plan.query_shape[2], plan.value_shape[3]};
  const std::span rows = std::span{shape}.first(3);
  ErrorModel model = plan.model;
  model.scatters_between_rows = true;
  const ResultWriter write = result.open(shape, model);
  const auto write_logarithm =
      log_sum_exp != nullptr ? std::optional{log_sum_exp->open(rows, logarithm_model)} : std::nullopt;
  if (plan.leaves_out_queries()) {
    fill_result(plan.executor, write, detail::element_count(shape), 0);
    if (write_logarithm)
      fill_result(plan.executor, *write_logarithm, detail::element_count(rows), hidden);
  }

  for (const Piece& batch : plan.batches()) {
    const BatchKeys keys{plan, batch};
    for (const Piece& piece : plan.pieces_of(batch)) {
      const Attended attended{plan, keys, piece};
      each_cell(plan.executor, piece.rows_of(shape[3]),
                [piece, write, found = attended.view(), whole = detail::extent_of<4>(shape)](Index line) {
                  const Piece::Line query = piece.query(line);
                  return [&, exists = query.exists(), row = found.totals[line], slice = query.slice, number = query.row,
                          place = query.among(whole[1], whole[2]) * whole[3]](Index feature) {
                    if (const auto [value, error] = found.output(row, slice, number, feature); exists)
                      write(place + feature, value, error);
                  };
                });
      if (write_logarithm)
        each_number(
            plan.executor, piece.rows_of(0).count,
            [piece, to = *write_logarithm, totals = attended.view().totals, whole = plan.query_shape](Index line) {
              if (const Piece::Line query = piece.query(line); query.exists())
                store(to, query.among(whole[1], whole[2]), totals[line].logarithm);
            });
    }
  }
}

} // namespace

void detail::attention(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k,
                       const DynamicOperand& v, const OptionalOperand& bias, const AttentionOptions& options,
                       ResultSink& result) {
  const AttentionPlan plan{executor, q, k, v, bias, options};
  attend(plan, result, nullptr, plan.model);
}

void detail::attention_with_log_sum_exp(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k,
                                        const DynamicOperand& v, const OptionalOperand& bias,
                                        const AttentionOptions& options, ResultSink& result, ResultSink& log_sum_exp) {
  Precision in_float = options.precision;
  in_float.output = {};
  log_sum_exp.note_statistic();
  attend({executor, q, k, v, bias, options}, result, &log_sum_exp,
         {in_float, {q.type, k.type, v.type}, Hardware::matrix_units});
}

} // namespace weft
