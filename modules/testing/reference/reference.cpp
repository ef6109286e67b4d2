module weft.testing;
import weft.prelude.standard;

namespace weft {
namespace {

struct Rounding {
  int digits = 64;
  double unit = 0;    ///< The largest relative error.
  double floor = 0.5; ///< The largest absolute error around zero.
};

Rounding rounding_of(DataType type) {
  Rounding rounding;
  detail::visit_data_type(type, [&]<class T>(T) {
    check(!ComplexNumber<T>, "the references are of real numbers, not {}", to_string(type));
    if constexpr (FloatNumber<T>) {
      using Limits = std::numeric_limits<T>;
      rounding = {Limits::digits, convert<double>(Limits::epsilon()) / 2, convert<double>(Limits::denorm_min()) / 2};
    }
  });
  return rounding;
}

} // namespace

Tolerance further_rounding(DataType stored, DataType allowed_for) {
  const Rounding needed = rounding_of(stored);
  const Rounding covered = rounding_of(allowed_for);
  return {.absolute = needed.unit > 0 && needed.floor > covered.floor ? needed.floor : 0,
          .relative = needed.unit > covered.unit ? needed.unit : 0};
}

ErrorModel::ErrorModel(const Precision& precision, std::initializer_list<int> operand_digits)
    : input{rounding_of(precision.input).unit}, operand{0}, accumulator{rounding_of(precision.accumulator).unit},
      drift{precision.accumulator == DataType::float32 ? accumulator / 4 : 0},
      output{rounding_of(precision.output).unit}, underflow{rounding_of(precision.output).floor},
      output_type{precision.output} {
  // GPUs may flush subnormal results to zero, in every type that has the range of `float` or more.
  underflow += precision.accumulator == DataType::float64 ? std::numeric_limits<double>::min()
                                                          : std::numeric_limits<float>::min();
  for (const int digits : operand_digits)
    operand += digits > rounding_of(precision.input).digits ? input : 0;
}

} // namespace weft
