module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :line_sums;
import :lines;

namespace weft {
namespace {

constexpr const char* operation = "reference_rope";

Index pairs_of(const DynamicOperand& x, const RopeOptions& options) {
  check(!x.shape.empty(), "{}: the input has no axis of features", operation);
  const Index rotated = options.rotated != 0 ? options.rotated : x.shape.back();
  check(rotated >= 0 && rotated <= x.shape.back() && rotated % 2 == 0,
        "{}: cannot turn {} of the features of {} in pairs", operation, rotated, x.shape);
  return rotated / 2;
}

struct Tables {
  Input cosines;
  Input sines;
  std::vector<Index> strides; ///< For the input's axes before its features.
  bool are_per_feature;
  bool may_be_rounded; ///< To the input type, by the kernel.
};

void rotate(DynamicExecutor executor, const DynamicOperand& x, const Tables& tables, const RopeOptions& options,
            ResultSink& result) {
  const std::span leading = std::span{x.shape}.first(x.shape.size() - 1);
  const Stored stored{executor, x, options.precision};
  const OffsetTable rows{executor, leading, tables.strides};
  const Lines lines{detail::element_count(leading), x.shape.back()};
  each_cell(executor, lines,
            [from = stored.input(), cosines = tables.cosines, sines = tables.sines, row_of = rows.offsets(),
             per_feature = tables.are_per_feature, may_round = tables.may_be_rounded, features = lines.length,
             pairs = pairs_of(x, options), interleaved = options.interleaved,
             write = result.open(x.shape, {options.precision, {x.type}, Hardware::plain_arithmetic})](Index line) {
              return [&, start = line * features, row = row_of[line]](Index at) {
                Inexact value = from[start + at];
                if (at < 2 * pairs) {
                  const bool is_first = interleaved ? at % 2 == 0 : at < pairs;
                  const Index partner = interleaved ? at ^ 1 : is_first ? at + pairs : at - pairs;
                  const Index entry = row + (per_feature ? at : interleaved ? at / 2 : std::min(at, partner));
                  // A kernel may keep each product in its input type.
                  const auto times = [&](const Inexact& feature, const Inexact& factor) {
                    return (feature * (may_round ? factor.or_rounded(write.model) : factor)).or_rounded(write.model);
                  };
                  const Inexact across = times(from[start + partner], sines[entry]);
                  value = times(value, cosines[entry]) + (is_first ? -across : across);
                }
                store(write, start + at, value);
              };
            });
}

} // namespace

void detail::rope(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& positions,
                  const RopeOptions& options, ResultSink& result) {
  const Index pairs = pairs_of(x, options);
  check(options.base >= 1 && options.base < infinity, "{}: the base {} is not a finite number of at least 1", operation,
        options.base);
  const Stored stored{executor, positions, {}};
  const double furthest = largest_of(executor, element_count(positions.shape),
                                     [from = stored.input()](Index at) { return size(from.value(at)); });
  check(furthest <= 0x1p40, "{}: the position {} is past 2^40, where no angle is known", operation, furthest);
  std::vector<Index> strides = stored.strides_for(operation, std::span{x.shape}.first(x.shape.size() - 1));
  for (Index& stride : strides)
    stride *= pairs;

  const Lines lines{element_count(positions.shape), pairs};
  const Index count = checked_multiply(lines.count, pairs);
  const Scratch<double> tables{executor, 4 * count};
  const double unit = ErrorModel{options.precision, {x.type}, Hardware::plain_arithmetic}.one_rounding();
  each_cell(executor, lines,
            [=, from = stored.input(), to = tables.data(),
             decay = portable_log(options.base) / static_cast<double>(pairs)](Index line) {
              return [=](Index pair) {
                const double exponent = decay * static_cast<double>(pair);
                const double frequency = portable_exp(-exponent);
                const double angle = from.value(line) * frequency;
                // The roundings of the frequency grow with its exponent, and a fast sine loses as much as its angle
                // has.
                const double slip = size(angle) * (6 + 3 * exponent) * unit;
                const auto [sine, cosine] = portable_rotation(angle);
                double* const entry = to + line * pairs + pair;
                entry[0] = cosine;
                entry[count] = (size(sine) + slip) * slip + 8 * unit;
                entry[2 * count] = sine;
                entry[3 * count] = (size(cosine) + slip) * slip + 8 * unit;
              };
            });
  const auto table = [&](Index number) {
    return Input::of(tables.data() + 2 * number * count, tables.data() + (2 * number + 1) * count);
  };
  rotate(executor, x, {table(0), table(1), strides, false, true}, options, result);
}

void detail::rope_from_tables(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& cosines,
                              const DynamicOperand& sines, const RopeOptions& options, ResultSink& result) {
  const Index pairs = pairs_of(x, options);
  check(!cosines.shape.empty() && (cosines.shape.back() == pairs || cosines.shape.back() == 2 * pairs),
        "{}: the tables {} have neither {} nor {} entries in a row", operation, cosines.shape, pairs, 2 * pairs);
  check_shape(operation, "the sines", sines, cosines.shape);
  const Stored stored_cosines{executor, cosines, {}};
  const Stored stored_sines{executor, sines, {}};
  std::vector<Index> shape = x.shape;
  shape.back() = cosines.shape.back();
  const bool may_be_rounded = cosines.type.type != x.type.type || options.precision.input.is_named;
  rotate(executor, x,
         {stored_cosines.input(), stored_sines.input(), stored_cosines.strides_for(operation, shape),
          shape.back() != pairs, may_be_rounded},
         options, result);
}

} // namespace weft
