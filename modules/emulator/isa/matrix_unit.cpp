#include "isa/matrix_unit.hpp"

#include "isa/formats.hpp"
#include "isa/lanewise.hpp"

namespace weft::machine {
namespace {

constexpr int group = 8;
using Floats = float __attribute__((ext_vector_type(group)));
using Ints = int32_t __attribute__((ext_vector_type(group)));
using Doubles = double __attribute__((ext_vector_type(group)));
using Longs = int64_t __attribute__((ext_vector_type(group)));

/// So low that a product with a zero never sets the alignment.
constexpr int32_t exponent_of_zero = -1000;

/// Each element is `significand * 2^exponent`. A subnormal one has the least exponent, and a significand below 1.
struct Split {
  std::vector<float> significands;
  std::vector<int32_t> exponents;
  bool is_finite = true;

  void assign(const Matrix& matrix) {
    const Format format = format_of(matrix.type);
    const int shift = matrix.type == Type::tf32 ? 13 : 0; // the unit ignores the low bits
    const auto magnitudes = static_cast<uint32_t>(format.nan());
    const float unit = 1.0F / static_cast<float>(1 << format.fraction_bits);
    significands.resize(matrix.elements.size());
    exponents.resize(matrix.elements.size());
    uint32_t largest = 0;
    for (std::size_t at = 0; at < matrix.elements.size(); ++at) {
      const uint32_t bits = static_cast<uint32_t>(matrix.elements[at]) >> shift;
      const uint32_t magnitude = bits & magnitudes;
      const int32_t field = std::max(static_cast<int32_t>(magnitude >> format.fraction_bits), 1);
      const auto whole = static_cast<float>(static_cast<int32_t>(magnitude) - ((field - 1) << format.fraction_bits));
      significands[at] = whole * ((bits & (magnitudes + 1)) != 0 ? -unit : unit);
      exponents[at] = magnitude == 0 ? exponent_of_zero : field - format.bias();
      largest = std::max(largest, magnitude);
    }
    is_finite = largest <= format.largest();
  }
};

template <class Vector, class T>
Vector load(const T* first) {
  Vector vector;
  std::memcpy(&vector, first, sizeof vector);
  return vector;
}

/// Returns `significands * 2^exponents`, cut toward zero. No exponent is above the count of fraction bits.
Ints aligned(const Floats& significands, const Ints& exponents) {
  return __builtin_convertvector(
      significands * __builtin_bit_cast(Floats, (__builtin_elementwise_max(exponents, Ints(-8)) + 127) << 23), Ints);
}

double value_of(const Matrix& matrix, int row, int column) {
  return to_double(format_of(matrix.type), matrix.at(row, column) >> (matrix.type == Type::tf32 ? 13 : 0));
}

uint64_t rounded_sum(const MatrixUnit& unit, double sum, Type type) {
  if (type == Type::f16)
    return from_double(format_of(type), sum);
  const auto bits = std::bit_cast<uint64_t>(sum) >> (52 - unit.result_fraction_bits)
                                                        << (52 - unit.result_fraction_bits);
  const double cut = std::bit_cast<double>(bits);
  if (std::abs(cut) >= 0x1p-126 || cut == 0)
    return std::bit_cast<uint32_t>(static_cast<float>(cut));
  return from_double(format_of(type), cut, Rounding::toward_zero);
}

/// An infinity or a NaN among the terms decides the sum.
void settle_special_sums(const Matrix& a, const Matrix& b, const Matrix& before, Matrix& after, int first, int end) {
  for (int row = 0; row < after.rows; ++row)
    for (int column = 0; column < after.columns; ++column) {
      double sum = value_of(before, row, column);
      for (int term = first; term < end; ++term)
        sum += value_of(a, row, term) * value_of(b, term, column);
      if (!std::isfinite(sum))
        after.at(row, column) = from_double(format_of(after.type), sum);
    }
}

void multiply_floats(const MatrixUnit& unit, const Matrix& a, const Matrix& b, Matrix& sums, Type result_type) {
  static thread_local Split left, right, old;
  left.assign(a);
  right.assign(b);
  for (int first = 0, end = 0; first < a.columns; first = end) {
    end = std::min(first + unit.products_in_a_step, a.columns);
    old.assign(sums);
    const std::optional<Matrix> before =
        left.is_finite && right.is_finite && old.is_finite ? std::nullopt : std::optional{sums};
    for (int row = 0; row < sums.rows; ++row)
      for (int column = 0; column < sums.columns; column += group) {
        const int own = row * sums.columns + column;
        const auto exponents_of = [&](int term) {
          return left.exponents[row * a.columns + term] + load<Ints>(&right.exponents[term * b.columns + column]);
        };
        Ints largest = __builtin_elementwise_max(load<Ints>(&old.exponents[own]), Ints(-132));
        for (int term = first; term < end; ++term)
          largest = __builtin_elementwise_max(largest, exponents_of(term));
        const Ints last_bit = largest - unit.fraction_bits;

        std::array<Ints, 2> totals{
            aligned(load<Floats>(&old.significands[own]), load<Ints>(&old.exponents[own]) - last_bit),
            0}; // one could overflow
        for (int term = first; term < end; term += 2)
          for (int half = 0; half < 2; ++half)
            totals[half] += aligned(left.significands[row * a.columns + term + half] *
                                        load<Floats>(&right.significands[(term + half) * b.columns + column]),
                                    exponents_of(term + half) - last_bit);
        const Doubles exact =
            (__builtin_convertvector(totals[0], Doubles) + __builtin_convertvector(totals[1], Doubles)) *
            __builtin_bit_cast(Doubles, (__builtin_convertvector(last_bit, Longs) + 1023) << 52);
        for (int index = 0; index < group; ++index)
          sums.elements[own + index] = rounded_sum(unit, exact[index], result_type);
      }
    sums.type = result_type;
    if (before)
      settle_special_sums(a, b, *before, sums, first, end);
  }
}

[[gnu::noinline]] void multiply_doubles(const Matrix& a, const Matrix& b, Matrix& sums) {
  for (int row = 0; row < sums.rows; ++row)
    for (int term = 0; term < a.columns; ++term)
      for (int column = 0; column < sums.columns; ++column)
        sums.at(row, column) = std::bit_cast<uint64_t>(std::fma(std::bit_cast<double>(a.at(row, term)),
                                                                std::bit_cast<double>(b.at(term, column)),
                                                                std::bit_cast<double>(sums.at(row, column))));
}

void multiply_integers(const MatrixUnit& unit, const Matrix& a, const Matrix& b, Matrix& sums) {
  const int a_bits = bits_of(a.type);
  const int b_bits = bits_of(b.type);
  for (int row = 0; row < sums.rows; ++row)
    for (int column = 0; column < sums.columns; ++column) {
      int64_t sum = static_cast<int32_t>(sums.at(row, column));
      for (int term = 0; term < a.columns; ++term) {
        const int64_t x = extended(a.at(row, term), a_bits, is_signed(a.type));
        const int64_t y = extended(b.at(term, column), b_bits, is_signed(b.type));
        sum += unit.uses_xor ? x ^ y : x * y;
      }
      sums.at(row, column) = static_cast<uint32_t>(unit.saturates ? saturated<int32_t>(sum) : sum);
    }
}

} // namespace

void Matrix::reshape(Type own_type, int own_rows, int own_columns) {
  type = own_type;
  rows = own_rows;
  columns = own_columns;
  elements.resize(static_cast<std::size_t>(rows) * columns);
}

void multiply_and_add(const MatrixUnit& unit, const Matrix& a, const Matrix& b, Matrix& sums, Type result_type) {
  if (result_type == Type::f64) {
    const ScopedRounding rounding{unit.rounding};
    multiply_doubles(a, b, sums);
  } else if (is_floating(result_type)) {
    multiply_floats(unit, a, b, sums, result_type);
  } else {
    multiply_integers(unit, a, b, sums);
  }
}

} // namespace weft::machine
