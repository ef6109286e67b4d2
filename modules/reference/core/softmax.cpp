module;
#include <weft/attributes.hpp>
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

/// Turns a logit `x` into `limit * tanh(x / limit)`, unless the limit is 0.
struct Softcap {
  Softcap(const CrossEntropyOptions& options, const DynamicOperand& x)
      : limit{options.softcap}, per_limit{limit > 0 ? 1 / limit : 0},
        share{hardware_tangent_error({options.precision, {x.type}, Hardware::plain_arithmetic})} {}

  [[nodiscard]] WEFT_INLINE double operator()(double logit) const {
    if (limit > 0)
      return limit * hyperbolic_tangent({logit * per_limit}).value;
    return logit;
  }

  /// Adds the errors of capping to those of a value that moves with capped logits of that size.
  [[nodiscard]] WEFT_INLINE Inexact with_errors(Inexact value, double capped) const {
    if (limit > 0) {
      value.carried += share * capped;
      value.roundings += 8 * limit;
    }
    return value;
  }

  /// From the gradient of a capped logit to that of the logit.
  [[nodiscard]] WEFT_INLINE Inexact backward(const Inexact& gradient, const Inexact& capped) const {
    if (limit == 0)
      return gradient;
    const Inexact tangent = per_limit * capped;
    return gradient * (1 + -(tangent * tangent));
  }

  double limit;
  double per_limit;
  double share;
};

/// A test of the limit would keep a thread's exponentials from overlapping.
struct NoSoftcap {
  [[nodiscard]] WEFT_INLINE double operator()(double logit) const { return logit; }
  [[nodiscard]] WEFT_INLINE static Inexact with_errors(const Inexact& value, double /*capped*/) { return value; }
  [[nodiscard]] WEFT_INLINE static Inexact backward(const Inexact& gradient, const Inexact& /*capped*/) {
    return gradient;
  }
};

WEFT_INLINE Inexact log_share(const Inexact& element, const Inexact& logarithm) {
  return element.value == -infinity ? Inexact{element.value - logarithm.value} : element - logarithm;
}

/// What the elements of a line need of its total. Short lines would pay dearly for finding that in each thread.
struct alignas(16) LineTotal {
  double value;     ///< One over the total of `e^(logit - largest)`, or the logarithm of that of `e^logit`.
  double carried;   ///< These three are as an `Inexact` has them,
  double roundings; ///< and are relative for the former.
  double inputs;

  [[nodiscard]] WEFT_INLINE Inexact inexact() const { return {value, carried, roundings, inputs}; }
};

enum class Kept : std::uint8_t { inverse, logarithm };

/// The softmax of one line.
template <class Cap>
struct SoftmaxLine {
  const Input& x;
  const Cap& cap;
  Index start;
  Index step;

  [[nodiscard]] WEFT_INLINE Index place(Index at) const { return start + at * step; }

  [[nodiscard]] WEFT_INLINE Inexact capped(Loaded logit) const {
    logit.value = cap(logit.value);
    Inexact element = x.inexact(logit);
    element.roundings = 2 * element.inputs;
    return cap.with_errors(element, element.inputs);
  }
};

template <class Cap>
struct SoftmaxLines {
  Input x;
  Cap cap;
  AxisLines lines;
  const Largest* largest;
  const LineTotal* totals;

  [[nodiscard]] WEFT_INLINE SoftmaxLine<Cap> operator[](Index line) const {
    return {x, cap, lines.start(line), lines.step};
  }

  [[nodiscard]] WEFT_INLINE Inexact log_total(Index line, const Inexact& sum) const {
    const double shift = cap(largest[line].largest);
    const double logarithm = sum.value >= 1 ? detail::portable_log(sum.value) : sum.value;
    Inexact result = sum.through(shift + logarithm, 1 / sum.value, 4 * size(shift) + 6 * logarithm + 16);
    result.carried += x.rounding * (size(shift) + logarithm);
    result.inputs += size(shift) + logarithm;
    return cap.with_errors(result, size(shift) + logarithm);
  }

  [[nodiscard]] WEFT_INLINE auto reading(const SoftmaxLine<Cap>& line, const auto& visit) const {
    return Reading{x, line.start, line.step, visit};
  }
};

template <class Cap = NoSoftcap>
class Softmax {
public:
  Softmax(DynamicExecutor executor, const char* operation, const DynamicOperand& x, Index axis,
          const Precision& precision, Kept kept, Cap cap = {})
      : model{precision, {x.type}, Hardware::plain_arithmetic},
        lines{x.shape, detail::axis_position(operation, axis, x.shape.size())}, cap_{cap},
        stored_{executor, x, precision, Order::packed, Reads::by_lines}, totals_{executor, lines.count} {
    largest_ = sum_lines<Largest>(executor, lines, [from = stored_.input(), along = lines](Index line) {
      return Reading{from, along.start(line), along.step,
                     [](Largest& most, const Loaded& logit, Index) { most.take(logit.value); }};
    });
    bounded_sums<Passes::two>(
        executor, lines, model.for_own_terms(),
        [from = stored_.input(), along = lines, cap = cap_, largest = largest_.data()](Index line) {
          return Reading{from, along.start(line), along.step,
                         [&cap, shift = cap(largest[line].largest)](const Loaded& logit, Index) {
                           return SumTerm{detail::portable_exp(cap(logit.value) - shift)};
                         }};
        },
        [kept, all = view(), kernel = model, to = totals_.data()](Index line, const BoundedSum& total) {
          const Inexact sum = total.inexact(kernel);
          const Inexact own =
              kept == Kept::logarithm ? all.log_total(line, sum) : sum.through(1 / sum.value, 1 / sum.value, 0);
          to[line] = {own.value, own.carried, own.roundings, own.inputs};
        });
  }

  [[nodiscard]] SoftmaxLines<Cap> view() const {
    return {stored_.input(), cap_, lines, largest_.data(), totals_.data()};
  }

  /// Calls `along(line)(logit, at)` for each element.
  void each(DynamicExecutor executor, const auto& along) const {
    each_cell(executor, lines, along, [all = view()](Index line) {
      const Index bytes = all.lines.length * all.x.element_bytes();
      for (const Index within : {Index{0}, bytes / 2})
        detail::prefetch(reinterpret_cast<const void*>(all.x.address + line * bytes + within));
      detail::prefetch(all.largest + line);
      detail::prefetch(all.totals + line);
    });
  }

  const ErrorModel model;
  const AxisLines lines;

private:
  Cap cap_;
  Stored stored_;
  Scratch<Largest> largest_;
  Scratch<LineTotal> totals_;
};

constexpr Index ignored = -1;

struct Total {
  double sum = 0;
};

struct Classes {
  Scratch<Index> of_lines; ///< Or `ignored`.
  double divisor;          ///< Of the sum of the losses.
};

Classes classes_of(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& targets,
                   const CrossEntropyOptions& options) {
  const char* const operation = "reference_cross_entropy";
  check(options.label_smoothing >= 0 && options.label_smoothing <= 1, "{}: the label smoothing {} is not from 0 to 1",
        operation, options.label_smoothing);
  check(options.softcap >= 0 && options.softcap < infinity,
        "{}: the softcap {} must be positive and finite, or 0 for none", operation, options.softcap);
  const auto axis = static_cast<Index>(detail::axis_position(operation, options.axis, x.shape.size()));
  std::vector<Index> shape = x.shape;
  shape.erase(shape.begin() + axis);
  check_shape(operation, "the targets", targets, shape);
  check(options.reduction <= Reduction::mean, "{}: there is no reduction {}", operation,
        static_cast<int>(options.reduction));
  const detail::DynamicTensor given = exact_doubles(executor, targets);
  const Index count = detail::element_count(shape);
  const Scratch<Index> classes{executor, count};
  const Scratch<Total> tally = sum_lines<Total>(
      executor, {1, count},
      [from = given.view().data<const double>(), to = classes.data(), limit = static_cast<double>(x.shape[axis]),
       left_out = static_cast<double>(options.ignore_index)](Index) {
        return [=](Total& counted, Index at) {
          const bool is_class = from[at] >= 0 && from[at] < limit && from[at] == __builtin_rint(from[at]);
          to[at] = is_class && from[at] != left_out ? static_cast<Index>(from[at]) : +ignored;
          counted.sum += from[at] == left_out ? 0 : is_class ? 1 : -infinity;
        };
      });
  const double counted = read_back(executor, &tally.data()->sum);
  if (counted < 0)
    for (const Index target : whole_numbers(executor, operation, targets))
      check(target == options.ignore_index || (target >= 0 && target < x.shape[axis]),
            "{}: the target {} is none of the {} classes, and ignore_index is {}", operation, target, x.shape[axis],
            options.ignore_index);
  return {classes, options.reduction == Reduction::mean ? counted : 1};
}

/// A kernel may keep the gradient of each loss in its input type, as PyTorch's does.
WEFT_INLINE Inexact per_target(const Inexact& gradient, double per_divisor, const ErrorModel& model) {
  return per_divisor < 1 ? (per_divisor * gradient).or_rounded(model) : gradient;
}

/// A kernel may keep each loss in its input type before it sums them, as PyTorch's does.
void reduce_losses(DynamicExecutor executor, const Inexact* losses, Index count, double divisor,
                   const ResultWriter& write) {
  bounded_sums<Passes::two>(
      executor, {1, count}, write.model.for_own_terms(),
      [losses, model = write.model](Index) {
        return [&](Index at) {
          return SumTerm{losses[at].value, 1,
                         size(losses[at].value) < infinity ? losses[at].or_rounded(model).error(model) : 0};
        };
      },
      [=](Index, const BoundedSum& sum) { store(write, 0, 1 / divisor * sum.inexact(write.model)); });
}

/// Both gradients are `own - factor * sum(own)` along each line.
void subtract_share_of_sum(DynamicExecutor executor, const char* operation, bool is_logarithm, const DynamicOperand& dy,
                           const DynamicOperand& y, const SoftmaxOptions& options, ResultSink& result) {
  check_shape(operation, "the output's gradient", dy, y.shape);
  const AxisLines lines{y.shape, detail::axis_position(operation, options.axis, y.shape.size())};
  const ErrorModel model{options.precision, {dy.type, y.type}, Hardware::plain_arithmetic};
  const ResultWriter write = result.open(y.shape, model);
  const Stored gradient{executor, dy, options.precision};
  const Stored output{executor, y, options.precision};
  // A kernel may keep the products in its input type, as PyTorch's does.
  const Scratch<BoundedSum> sums = bounded_sums<Passes::two>(
      executor, lines, model.for_own_terms(),
      [=, upstream = gradient.input(), shares = output.input(), unit = model.input,
       floor = model.input_floor](Index line) {
        return [&, start = lines.start(line)](Index at) {
          const Inexact a = upstream[start + at * lines.step];
          if (is_logarithm)
            return SumTerm{a.value, 1, a.carried};
          const Inexact b = shares[start + at * lines.step];
          const double product = size(a.value * b.value);
          const double lost = product > 0 ? std::max(unit * product, std::min(floor, product)) / size(b.value) : 0;
          return SumTerm{a.value, b.value, a.carried + lost, b.carried};
        };
      });
  each_cell(executor, lines,
            [=, upstream = gradient.input(), shares = output.input(), totals = sums.data()](Index line) {
              return [&, start = lines.start(line), total = totals[line].inexact(write.model)](Index at) {
                const Index place = start + at * lines.step;
                const Inexact own =
                    is_logarithm ? upstream[place] : (upstream[place] * shares[place]).or_rounded(write.model);
                store(write, place, own - (is_logarithm ? exponential(shares[place]) : shares[place]) * total);
              };
            });
}

} // namespace

void detail::softmax(DynamicExecutor executor, const DynamicOperand& x, const SoftmaxOptions& options,
                     ResultSink& result) {
  const Softmax softmax{executor, "reference_softmax", x, options.axis, options.precision, Kept::inverse};
  softmax.each(executor, [all = softmax.view(), write = result.open(x.shape, softmax.model)](Index number) {
    const auto line = all[number];
    const double largest = all.largest[number].largest;
    const Inexact inverse = all.totals[number].inexact();
    // An error in an exponent is a relative error of the result.
    const ErrorBound per_exponent{4 * write.model.accumulator + write.model.operand_bias, 4, 1};
    const ErrorBound shared = (size(largest) + 2) * per_exponent + inverse.bound(write.model);
    return all.reading(line,
                       [&write, largest, per_total = inverse.value, per_exponent, shared](const Loaded& logit, Index) {
                         const double share = portable_exp(logit.value - largest) * per_total;
                         ErrorBound error = share * (finite_size(logit.value) * per_exponent + shared);
                         error.total = write.model.at_most(error.total, 1);
                         write(logit.offset, share, error);
                       });
  });
}

void detail::log_softmax(DynamicExecutor executor, const DynamicOperand& x, const SoftmaxOptions& options,
                         ResultSink& result) {
  const Softmax softmax{executor, "reference_log_softmax", x, options.axis, options.precision, Kept::logarithm};
  softmax.each(executor, [all = softmax.view(), write = result.open(x.shape, softmax.model)](Index number) {
    const auto line = all[number];
    return all.reading(line, [&write, line, logarithm = all.totals[number].inexact()](const Loaded& logit, Index) {
      store(write, logit.offset, log_share(line.capped(logit), logarithm));
    });
  });
}

void detail::softmax_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& y,
                              const SoftmaxOptions& options, ResultSink& result) {
  subtract_share_of_sum(executor, "reference_softmax_gradient", false, dy, y, options, result);
}

void detail::log_softmax_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& y,
                                  const SoftmaxOptions& options, ResultSink& result) {
  subtract_share_of_sum(executor, "reference_log_softmax_gradient", true, dy, y, options, result);
}

void detail::cross_entropy(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& targets,
                           const CrossEntropyOptions& options, ResultSink& result) {
  const Classes classes = classes_of(executor, x, targets, options);
  const Softmax softmax{executor,        "reference_cross_entropy", x, options.axis, options.precision,
                        Kept::logarithm, Softcap{options, x}};
  const double smoothing = options.label_smoothing;
  // For the smoothing, a kernel may sum the logits or their logarithmic shares.
  const auto sum_logits = [&](bool as_shares) {
    return smoothing == 0 ? Scratch<BoundedSum>{}
                          : bounded_sums<Passes::two>(
                                executor, softmax.lines, softmax.model.for_own_terms(),
                                [as_shares, all = softmax.view()](Index number) {
                                  const auto line = all[number];
                                  return all.reading(line, [line, shift = as_shares ? all.totals[number].value
                                                                                    : 0](const Loaded& logit, Index) {
                                    const Inexact capped = line.capped(logit);
                                    return SumTerm{capped.value - shift, 1, capped.carried};
                                  });
                                });
  };
  const Scratch<BoundedSum> logits = sum_logits(false);
  const Scratch<BoundedSum> shares = sum_logits(true);
  const Scratch<Inexact> losses{executor, softmax.lines.count};
  each_number(executor, softmax.lines.count,
              [smoothing, all = softmax.view(), target_of = classes.of_lines.data(), of_logits = logits.data(),
               of_shares = shares.data(), model = softmax.model, to = losses.data()](Index number) {
                const Index target = target_of[number];
                to[number] = {};
                if (target == ignored)
                  return;
                const auto line = all[number];
                const Inexact logarithm = all.totals[number].inexact();
                Inexact loss = -log_share(line.capped(line.x.element(line.place(target))), logarithm);
                if (smoothing > 0) {
                  BoundedSum sum = of_logits[number];
                  sum.error.total = std::max(sum.error.total, of_shares[number].error.total);
                  loss = (1 - smoothing) * loss +
                         smoothing * (logarithm - 1 / static_cast<double>(all.lines.length) * sum.inexact(model));
                }
                to[number] = loss;
              });
  result.note_statistic();
  if (options.reduction != Reduction::none)
    return reduce_losses(executor, losses.data(), softmax.lines.count, classes.divisor, result.open({}, softmax.model));
  each_number(executor, softmax.lines.count,
              [from = losses.data(), write = result.open(targets.shape, softmax.model)](Index number) {
                store(write, number, from[number]);
              });
}

void detail::cross_entropy_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                    const DynamicOperand& targets, const CrossEntropyOptions& options,
                                    ResultSink& result) {
  const char* const operation = "reference_cross_entropy_gradient";
  const Classes classes = classes_of(executor, x, targets, options);
  const Stored gradient{executor, dy, options.precision};
  const OffsetTable repeats{executor, targets.shape, gradient.strides_for(operation, targets.shape)};
  const auto differentiate = [&](const auto& cap) {
    const Softmax softmax{executor, operation, x, options.axis, options.precision, Kept::logarithm, cap};
    softmax.each(executor, [all = softmax.view(), upstream = gradient.input(), place_of = repeats.offsets(),
                            target_of = classes.of_lines.data(), smoothing = options.label_smoothing,
                            per_divisor = 1 / std::max(classes.divisor, 1.0),
                            each = options.label_smoothing / static_cast<double>(softmax.lines.length),
                            write = result.open(x.shape, softmax.model)](Index number) {
      const auto line = all[number];
      return all.reading(line, [&, line, logarithm = all.totals[number].inexact(),
                                factor = per_target(upstream[place_of[number]], per_divisor, write.model),
                                target = target_of[number]](const Loaded& logit, Index at) {
        const double wanted = each + (at == target ? 1 - smoothing : 0);
        const Inexact capped = line.capped(logit);
        const Inexact own = factor * (exponential(log_share(capped, logarithm)) - Inexact{wanted, 0, 4 * wanted});
        store(write, logit.offset, target == ignored ? Inexact{} : line.cap.backward(own, capped));
      });
    });
  };
  options.softcap > 0 ? differentiate(Softcap{options, x}) : differentiate(NoSoftcap{});
}

} // namespace weft
