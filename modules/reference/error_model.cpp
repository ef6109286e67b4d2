module weft.reference;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

using detail::grid_of, detail::NumberGrid;

bool is_named(const NumberFormat& format) { return format.is_named || format.type != DataType::float32; }

int digits_of(DataType type) {
  int digits = 0;
  detail::visit_data_type(type, [&]<class T>(T) { digits = std::numeric_limits<T>::digits; });
  return digits;
}

/// The finest float among the operands, and at most `float32`. No kernel keeps a value of its own in under 8 bits
/// without a scale.
DataType own_input(std::span<const OperandType> operands) {
  std::optional<DataType> finest;
  for (const auto [type, is_scaled] : operands)
    if (!detail::is_integer(type) && (!finest || digits_of(type) > digits_of(*finest)))
      finest = type;
  if (!finest || finest == DataType::float64)
    return DataType::float32;
  return detail::packed_bits(*finest) < 8 ? DataType::float8_e4m3 : *finest;
}

OwnPrecision own_precision(const Precision& precision, std::span<const OperandType> operands, Hardware hardware) {
  const bool sums_integers = is_named(precision.accumulator)
                                 ? detail::is_integer(precision.accumulator.type)
                                 : ranges::all_of(operands, detail::is_integer, &OperandType::type);
  const bool rounds_to_floats = is_named(precision.input) && !detail::is_integer(precision.input.type);
  if (sums_integers && !rounds_to_floats && hardware == Hardware::matrix_units)
    return OwnPrecision::integers;
  const bool names_any = is_named(precision.input) || is_named(precision.accumulator) || is_named(precision.output);
  return !names_any && ranges::all_of(
                           operands, [](DataType type) { return type == DataType::float64; }, &OperandType::type)
             ? OwnPrecision::doubles
             : OwnPrecision::none;
}

} // namespace

NumberGrid detail::grid_of(const NumberFormat& format) {
  NumberGrid grid;
  check(!is_complex(format.type), "the references are of real numbers, not {}", to_string(format.type));
  visit_data_type(format.type, [&]<class T>(T) {
    if constexpr (FloatNumber<T>) {
      using Limits = std::numeric_limits<T>;
      grid = {Limits::digits, convert<double>(Limits::epsilon()) / 2, convert<double>(Limits::min()),
              convert<double>(Limits::denorm_min()) / 2};
      if (const auto largest = convert<double>(Limits::max()); Limits::has_infinity)
        grid.overflow = largest + grid.step_at(largest) / 2;
    }
  });
  check(format.terms_per_step > 0, "Precision: a step cannot add {} terms", format.terms_per_step);
  if (format.digits == 0)
    return grid;
  check(grid.unit > 0 && format.digits > 0 && format.digits <= grid.digits, "Precision: {} cannot be cut to {} digits",
        to_string(format.type), format.digits);
  const auto coarser = static_cast<double>(Index{1} << (grid.digits - format.digits));
  return {format.digits, grid.unit * coarser, grid.normal, grid.floor * coarser, grid.overflow};
}

ErrorModel::ErrorModel(const Precision& precision, std::initializer_list<OperandType> operands, Hardware units)
    : ErrorModel{precision, std::span{operands}, units} {}

ErrorModel::ErrorModel(const Precision& precision, std::span<const OperandType> operands, Hardware units)
    : terms_per_step{static_cast<double>(precision.accumulator.terms_per_step)},
      block{static_cast<double>(precision.block)}, output_type{precision.output.type}, kept_type{output_type},
      is_output_named{is_named(precision.output)}, truncates_input{precision.input.rounding == Rounding::toward_zero},
      truncates_output{precision.output.rounding == Rounding::toward_zero}, hardware{units},
      own{own_precision(precision, operands, hardware)} {
  check(precision.block >= 0, "Precision: a block cannot have {} terms", precision.block);
  const auto worst_case = [](const NumberFormat& format) { return format.rounding == Rounding::toward_zero ? 2 : 1; };

  const NumberGrid taken = grid_of(precision.input);
  const NumberGrid weights = is_named(precision.input) ? taken : grid_of(own_input(operands));
  input = weights.unit * worst_case(precision.input);
  input_normal = weights.normal;
  input_floor = weights.unit > 0 ? weights.floor * worst_case(precision.input) : 0;
  for (const auto [type, is_scaled] : operands) {
    // A kernel that takes a byte takes the codes, and scales later.
    operand += digits_of(type) > taken.digits || (is_scaled && size_of(precision.input.type) > 1) ? taken.unit : 0;
    input_digits = std::max(input_digits, std::min(digits_of(type), taken.digits));
  }
  finest_operands = static_cast<double>(
      ranges::count_if(operands, [&](DataType type) { return digits_of(type) >= input_digits; }, &OperandType::type));
  operand_bias = operand * worst_case(precision.input);
  // Rounding to `float` changes too little to be worth measuring.
  if (operand > 0 && precision.input.rounding != Rounding::toward_zero && taken.digits < digits_of(DataType::float32))
    splitter = 0x1.8p53 * taken.unit;

  const NumberGrid summed = grid_of(precision.accumulator);
  accumulator = summed.unit;
  rounding = precision.accumulator.rounding;
  const bool may_be_matrix_unit = hardware == Hardware::matrix_units && summed.digits >= digits_of(DataType::float32);
  if (rounding == Rounding::unspecified && !may_be_matrix_unit)
    rounding = Rounding::nearest;

  const NumberGrid result = grid_of(precision.output);
  output = result.unit * worst_case(precision.output);
  // GPUs may flush subnormal results to zero, in every type that has the range of `float` or more.
  underflow = result.floor * worst_case(precision.output) + (precision.accumulator.type == DataType::float64
                                                                 ? std::numeric_limits<double>::min()
                                                                 : std::numeric_limits<float>::min());
}

} // namespace weft
